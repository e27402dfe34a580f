// Bench measures grpcguard beside its peers. Run it with `make bench`, on a quiet machine.
//
// In each round every side of a row takes one turn, on fresh state and a collected
// heap, and checks its results. A figure is the median of the rounds. A failed
// check fails the run; a missed target is only marked.
//
// To add a row, write a function that returns it in the file of its family, and list it in rows.
// A row with a scene is played once, whatever -rounds and -time say, and has a table of its own.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"
)

func rows() []row {
	return []row{
		bucket(), keyed1k(), keyed1m(), redisLimitSpread(), redisLimitHot(), redisLimitLone(),
		dedupeMemory(), dedupeSQLite(), dedupeRedis(), dedupePostgres(), endToEnd(),
		overloadTenfold(), overloadHalving(),
	}
}

type config struct {
	rows       regexp.Regexp
	rounds     int
	time       time.Duration
	dir        string
	out        string
	cpuProfile string
}

func main() {
	var cfg config
	flag.TextVar(&cfg.rows, "rows", regexp.MustCompile("."), "run only the rows whose name matches this `regexp`")
	flag.IntVar(&cfg.rounds, "rounds", 7, "turns of each side; figures to publish need at least 5")
	flag.DurationVar(&cfg.time, "time", 2*time.Second, "longest timed part of one turn")
	flag.StringVar(&cfg.dir, "dir", "../.tmp", "`folder` for the stores' files; keep it on a real disk, where fsync has its cost")
	flag.StringVar(&cfg.out, "out", "", "write the rows to this TSV `file`")
	flag.StringVar(&cfg.cpuProfile, "cpuprofile", "", "write a CPU profile of our side's timed parts to this `file`")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "bench: unexpected argument %q: choose rows with -rows\n", flag.Arg(0))
		os.Exit(2)
	}
	if err := run(cfg, rows(), os.Stdout, os.Stderr); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(cfg config, rows []row, stdout, progress io.Writer) error {
	rows = slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !cfg.rows.MatchString(r.name) })
	switch {
	case len(rows) == 0:
		return fmt.Errorf("-rows %q matches no row", &cfg.rows)
	case cfg.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case cfg.time <= 0:
		return errors.New("-time must be positive")
	}
	if err := os.MkdirAll(cfg.dir, 0o750); err != nil {
		return err
	}

	h := &harness{config: cfg}
	var results, scenes []result
	for i, r := range rows {
		fmt.Fprintf(progress, "[%d/%d] %s\n", i+1, len(rows), r.name)
		sides, err := h.compare(r)
		if err != nil {
			return err
		}
		if r.scene != nil {
			scenes = append(scenes, result{r, sides})
		} else {
			results = append(results, result{r, sides})
		}
	}

	fmt.Fprintf(stdout, "\n%s %s/%s, %d cores.\n", runtime.Version(), runtime.GOOS, runtime.GOARCH, allCores())
	var printErr error
	if len(results) > 0 {
		fmt.Fprintf(stdout, "Calls a second: the median of %d rounds of up to %v.\n\n", cfg.rounds, cfg.time)
		printErr = printTables(stdout, results)
	}
	for _, r := range scenes {
		printErr = errors.Join(printErr, printScene(stdout, r))
	}
	return errors.Join(
		printErr,
		save(cfg.out, func(w io.Writer) error { return writeTSV(w, results) }),
		save(cfg.cpuProfile, h.profile.write),
	)
}

// save writes a file, unless its path is empty.
func save(path string, write func(io.Writer) error) error {
	if path == "" {
		return nil
	}
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(write(file), file.Close())
}

// Package urlarg keeps a misplaced URL, and so its password, out of error messages.
package urlarg

import (
	"fmt"
	"regexp"
	"strings"
)

var urlFlag = regexp.MustCompile(`^--?(store|limiter)(=|$)`)

// Check refuses a URL anywhere but in -store and -limiter. Call it before parsing:
// package flag, and whatever gets a flag's value, quote what they cannot use.
func Check(args []string) error {
	for i := 0; i < len(args); i++ {
		switch arg := args[i]; {
		case urlFlag.MatchString(arg):
			if !strings.Contains(arg, "=") {
				i++ // The value is the next argument.
			}
		case strings.Contains(arg, "://") || strings.Contains(arg, "password="):
			return fmt.Errorf("argument %d looks like a URL, which only -store and -limiter take", i+1)
		}
	}
	return nil
}

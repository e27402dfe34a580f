package methods

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/grpcguard/grpcguard/interceptors/method"
)

// poolName is safe as a metric label. It has no slash, so it is never the name of a method's own pool.
var poolName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}$`)

// PoolName returns the pool that the method declares, or else its own name.
func (m *Method) PoolName() string { return cmp.Or(m.Pool, m.Name) }

// resolveAdmission checks the options that the concurrency limit reads.
func (m *Method) resolveAdmission() error {
	declared := m.Pool
	m.Pool = strings.TrimSpace(declared)
	switch {
	case declared != "" && !poolName.MatchString(m.Pool):
		return fmt.Errorf("the Pool must be 1 to 64 letters, digits, '_', '.' and '-', not %q", declared)
	case m.Pool == undescribed.Name:
		return fmt.Errorf("the Pool %q is kept for methods that no proto describes; choose another name", m.Pool)
	case m.Priority < method.PriorityUndeclared || m.Priority > method.PriorityHigh:
		return fmt.Errorf("the Priority is %d, which is not one of its constants", m.Priority)
	case m.Streams() && m.Pool != "":
		return errors.New("a Pool is declared, but streams hold no permit")
	case m.Streams() && m.Priority != method.PriorityUndeclared:
		return errors.New("a Priority is declared, but streams never queue")
	}
	return nil
}

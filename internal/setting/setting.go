// Package setting fills in and checks the fields of a Config.
package setting

import "fmt"

// Default replaces a zero with fallback. A negative value is an error that names the field.
func Default[T ~int | ~int64](field string, value *T, fallback T) error {
	if *value < 0 {
		return fmt.Errorf("Config.%s must not be negative, but is %v", field, *value)
	}
	if *value == 0 {
		*value = fallback
	}
	return nil
}

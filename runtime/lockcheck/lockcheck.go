// Package lockcheck is the body of the test that lockgen writes beside its output.
// Only that test and lockgen have a use for it.
//
// It imports only the standard library, so the test adds nothing to a build.
package lockcheck

import (
	"slices"
	"testing"
)

// Current fails the test unless the package in the working directory still has the
// [Outline] from which its code was generated. It skips the test if the package's
// source is not there.
func Current(t testing.TB, pkg string, wrapped, generated []string) {
	t.Helper()
	current := Outline(".", pkg, wrapped)
	if current == nil {
		t.Skip("the package's source is not here")
	}
	if slices.Equal(current, generated) {
		return
	}
	report := func(change string, lines, others []string) {
		t.Helper()
		for _, line := range lines {
			if !slices.Contains(others, line) {
				t.Log(change, line)
			}
		}
	}
	report("-", generated, current)
	report("+", current, generated)
	t.Error("the generated locks are out of date; run go generate")
}

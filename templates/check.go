package templates

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/model"
	"github.com/lockgen/lockgen/runtime/lockcheck"
)

// The test is an external one, to keep clear of the user's names.
const checkFormat = `%s

package %s_test

import (
	"testing"

	"` + model.RuntimePath + `/lockcheck"
)

// TestLockWrappersAreCurrent fails if the source has changed since lockgen last
// ran. Stale code can run a method without its lock.
func TestLockWrappersAreCurrent(t *testing.T) {
	lockcheck.Current(t, %[2]q, %s, []string{
		%s,
	})
}
`

// RenderCheck returns the test for the generated files of one directory. It
// lists what they were made from a line at a time, and not as a hash, so that it
// can say what changed, and so that two branches' changes merge.
func RenderCheck(files []*model.File) []byte {
	var wrapped []string
	for _, f := range files {
		for _, w := range f.Wrappers {
			wrapped = append(wrapped, w.Type)
		}
	}
	slices.Sort(wrapped)
	wrapped = slices.Compact(wrapped)

	pkg := files[0].Package
	if strings.HasSuffix(files[0].Path, "_test.go") {
		pkg = strings.TrimSuffix(pkg, "_test")
	}
	types := "nil"
	if len(wrapped) > 0 {
		types = "[]string{" + literals(wrapped, ", ") + "}"
	}
	lines := lockcheck.Outline(filepath.Dir(files[0].Path), pkg, wrapped)
	return fmt.Appendf(nil, checkFormat, model.Header, pkg, types, literals(lines, ",\n\t\t"))
}

// literals returns the texts as Go strings, in backquotes where that spares escapes.
func literals(texts []string, separator string) string {
	quoted := make([]string, len(texts))
	for i, text := range texts {
		if quoted[i] = strconv.Quote(text); strings.Contains(text, `"`) && strconv.CanBackquote(text) {
			quoted[i] = "`" + text + "`"
		}
	}
	return strings.Join(quoted, separator)
}

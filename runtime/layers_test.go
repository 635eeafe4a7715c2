package lock_test

import (
	"go/build"
	"path"
	"slices"
	"strings"
	"testing"
)

func TestEachLayerImportsOnlyThoseBeneathIt(t *testing.T) {
	for layer, beneath := range map[string][]string{
		"cycle": nil, "batch": nil, "trust": nil, "gate": {"spec", "store"}, "quorum": {"store"},
		"store": {"auth", "batch", "maintnotifications", "spec", "trust", "uuid", "v9"},
	} {
		pkg, err := build.ImportDir("internal/"+layer, 0)
		expect(t, err, nil)
		for _, imported := range pkg.Imports {
			if strings.Contains(imported, ".") && !slices.Contains(beneath, path.Base(imported)) || imported == "context" && layer != "store" {
				t.Errorf("%s imports %s", layer, imported)
			}
		}
	}
}

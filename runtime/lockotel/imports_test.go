package lockotel_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// linked returns the packages outside the standard library that importing the
// given ones links.
func linked(t *testing.T, packages ...string) []string {
	t.Helper()
	args := append([]string{"list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}"}, packages...)
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	return strings.Fields(string(out))
}

func TestRuntimeLinksOnlyRedisAndUUID(t *testing.T) {
	const module = "github.com/lockgen/lockgen/"
	allowed := append(linked(t, "github.com/redis/go-redis/v9", "github.com/google/uuid"),
		module+"runtime", module+"internal/spec")
	got := linked(t, module+"runtime")
	if !slices.Contains(got, module+"runtime") {
		t.Fatalf("go list gave %v", got)
	}
	for _, path := range got {
		if !slices.Contains(allowed, path) && !strings.HasPrefix(path, module+"runtime/internal/") || strings.Contains(path, "opentelemetry") {
			t.Errorf("importing the runtime links %s", path)
		}
	}
}

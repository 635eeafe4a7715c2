package main

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/lockgen/lockgen/internal/testkit/gentest"
)

var update = flag.Bool("update", false, "rewrite the golden files in testdata")

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"lockgen": main})
}

// TestStories runs each story in a module, example.com/shop, that requires this
// checkout. With -short it leaves out those that run the go command, or lockgen often.
func TestStories(t *testing.T) {
	// The stories run offline, and a workspace reads go.mod files that no build has fetched.
	if out, err := exec.Command("go", "mod", "graph").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	stories, _ := filepath.Glob("testdata/*.txtar")
	stories = slices.DeleteFunc(stories, func(name string) bool {
		text, _ := os.ReadFile(name)
		return testing.Short() && (strings.Contains(string(text), "exec go ") || strings.Count(string(text), "exec lockgen") > 5)
	})
	testscript.Run(t, testscript.Params{
		Files:               stories,
		UpdateScripts:       *update,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			out, err := exec.Command("go", "env", "GOCACHE", "GOMODCACHE", "CGO_ENABLED").Output()
			if err != nil {
				return err
			}
			values := strings.Split(string(out), "\n")
			env.Vars = append(env.Vars, "GOCACHE="+values[0], "GOMODCACHE="+values[1], "CGO_ENABLED="+values[2],
				"GOPROXY=off", "GOTOOLCHAIN=local", "GORACE=atexit_sleep_ms=0", "HOME="+env.WorkDir)
			return gentest.Module(env.WorkDir)
		},
		Condition: func(name string) (bool, error) {
			out, err := exec.Command("go", "env", "CGO_ENABLED").Output()
			return name == "cgo" && string(out) == "1\n", err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"reported":  reported,
			"rewrite":   rewrite,
			"age":       age,
			"untouched": untouched,
			"snapshot":  snapshot,
			"changed":   changed,
		},
	})
}

var (
	diagnosticLine = regexp.MustCompile(`^(\S+:\d+):\d+: (.*)`)
	wantComment    = regexp.MustCompile(`// want (.*)`)
)

// goFiles returns the Go files in and below the script's directory.
func goFiles(ts *testscript.TestScript) (paths []string) {
	ts.Check(fs.WalkDir(os.DirFS(ts.MkAbs(".")), ".", func(path string, _ fs.DirEntry, err error) error {
		if err == nil && strings.HasSuffix(path, ".go") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// reported checks the last command's diagnostics against the source: there must
// be one on each line that ends in "// want TEXT", holding TEXT, and no other.
func reported(ts *testscript.TestScript, _ bool, _ []string) {
	want := map[string]string{}
	for _, path := range goFiles(ts) {
		for i, line := range strings.Split(ts.ReadFile(path), "\n") {
			if m := wantComment.FindStringSubmatch(line); m != nil {
				want[filepath.FromSlash(path)+":"+strconv.Itoa(i+1)] = m[1]
			}
		}
	}
	var faults []string
	for line := range strings.Lines(ts.ReadFile("stderr")) {
		m := diagnosticLine.FindStringSubmatch(line)
		if m == nil || want[m[1]] == "" || !strings.Contains(m[2], want[m[1]]) {
			faults = append(faults, "unexpected: "+line)
			continue
		}
		delete(want, m[1])
	}
	for _, place := range slices.Sorted(maps.Keys(want)) {
		faults = append(faults, "missing: "+place+": "+want[place]+"\n")
	}
	if len(faults) > 0 {
		ts.Fatalf("\n%s", strings.Join(faults, ""))
	}
}

// rewrite FILE OLD NEW replaces text in a file. OLD and NEW may hold Go escapes.
func rewrite(ts *testscript.TestScript, _ bool, args []string) {
	unescape := func(s string) string {
		s, err := strconv.Unquote(`"` + strings.ReplaceAll(s, `"`, `\"`) + `"`)
		ts.Check(err)
		return s
	}
	text, old := ts.ReadFile(args[0]), unescape(args[1])
	if !strings.Contains(text, old) {
		ts.Fatalf("%s does not hold %q", args[0], old)
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(strings.ReplaceAll(text, old, unescape(args[2]))), 0o666))
}

var longAgo = time.Date(2001, 1, 1, 0, 0, 0, 0, time.UTC)

// age FILE backdates a file, so that untouched FILE can tell if it is written.
func age(ts *testscript.TestScript, _ bool, args []string) {
	ts.Check(os.Chtimes(ts.MkAbs(args[0]), longAgo, longAgo))
}

func untouched(ts *testscript.TestScript, _ bool, args []string) {
	info, err := os.Stat(ts.MkAbs(args[0]))
	ts.Check(err)
	if !info.ModTime().Equal(longAgo) {
		ts.Fatalf("%s was written", args[0])
	}
}

// snapshot keeps a copy of each Go file, for changed.
func snapshot(ts *testscript.TestScript, _ bool, _ []string) {
	for _, path := range goFiles(ts) {
		ts.Check(os.WriteFile(ts.MkAbs(path+".before"), []byte(ts.ReadFile(path)), 0o666))
	}
}

// changed prints the Go files that are new since the snapshot, and the lines that
// differ in the others.
func changed(ts *testscript.TestScript, _ bool, _ []string) {
	for _, path := range goFiles(ts) {
		before, err := os.ReadFile(ts.MkAbs(path + ".before"))
		if err != nil {
			fmt.Fprintln(ts.Stdout(), path, "is new")
			continue
		}
		old, now := strings.Split(string(before), "\n"), strings.Split(ts.ReadFile(path), "\n")
		for _, line := range without(old, now) {
			fmt.Fprintln(ts.Stdout(), path, "-"+line)
		}
		for _, line := range without(now, old) {
			fmt.Fprintln(ts.Stdout(), path, "+"+line)
		}
	}
}

// without returns what is left of lines when each of the others has cancelled one.
func without(lines, others []string) []string {
	left := slices.Clone(lines)
	for _, other := range others {
		if i := slices.Index(left, other); i >= 0 {
			left = slices.Delete(left, i, i+1)
		}
	}
	return left
}

// Lockgen generates wrappers that run methods under distributed locks.
//
// Usage:
//
//	lockgen [flags] [packages]
//
// Annotate a method of a type or an interface, and run go generate:
//
//	//go:generate go tool lockgen
//
//	// Deduct takes n items from a product's stock.
//	//
//	//lock:key="stock:<id>" wait=10s lease=30s
//	func (s *Service) Deduct(ctx context.Context, id int64, n int) (left int, err error)
//
// In each package that has directives (by default, the current one) lockgen
// writes lock_gen.go, which declares LockedService and NewLockedService, and
// lock_gen_check_test.go, a test that fails when they are out of date. If a
// directive is at fault, it changes no file. It then reports code that looks
// locked and is not, in those packages and in the others of their module that
// import them.
//
// With as=, a method or a function is locked where it stands, with no wrapper.
// Here lockgen declares Deduct on Service itself:
//
//	//lock:key="stock:<id>" as=Deduct
//	func (s *Service) deduct(ctx context.Context, id int64, n int) error
//
// The flags are:
//
//	-check
//		Write nothing. Print a diff and fail if a file would change.
//	-list
//		Write nothing. Print each key template with its methods and options.
//	-tags list
//		Comma-separated build tags, as for go build.
//	-version
//		Print the version.
//
// The exit status is 0 on success, 1 for a fault or a stale file, and 2 for bad
// usage.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/lockgen/lockgen/internal/lint"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/diag"
)

const usage = `usage: lockgen [flags] [packages]

Lockgen writes lock_gen.go in each package (default ".") that has directives:

	//lock:key="stock:<id>" wait=10s lease=30s
	func (s *Service) Deduct(ctx context.Context, id int64, n int) (int, error)

Call the method through NewLockedService(s, locker). Or name it deduct and add
as=Deduct, and lockgen declares Deduct on Service itself. After the key may come:

	wait=10s|0|forever  lease=30s   renew=false  maxhold=5m  reentrant=false
	mode=read|write     segments=N  fence=true   minhold=1m  onbusy=skip
	once=24h            as=Name     ctx=s.ctx    onerror=s.fail

It then reports code that looks locked and is not, there and in the module's
packages that import them.

Flags:
`

func main() {
	flag.Usage = func() {
		fmt.Fprint(os.Stderr, usage)
		flag.PrintDefaults()
	}
	var (
		check   = flag.Bool("check", false, "write nothing; print a diff and fail if a file would change")
		list    = flag.Bool("list", false, "write nothing; print each key template with its methods and options")
		tags    = flag.String("tags", "", "comma-separated `list` of build tags, as for go build")
		version = flag.Bool("version", false, "print the version")
	)
	flag.Parse()
	patterns := flag.Args()
	switch {
	case *version:
		fmt.Println("lockgen", moduleVersion(), runtime.Version())
		return
	case *check && *list:
		exit(2, "-check and -list cannot be combined; run lockgen twice")
	case slices.ContainsFunc(patterns, func(p string) bool { return strings.HasPrefix(p, "-") }):
		exit(2, "flags must come before packages, as in lockgen -check ./...")
	case len(patterns) == 0:
		patterns = []string{"."}
	}

	debug.SetGCPercent(400) // nearly all that a run allocates is live until it ends
	result, err := parse.Packages("", strings.Fields(strings.ReplaceAll(*tags, ",", " ")), patterns)
	if err != nil {
		exit(1, strings.TrimSpace(err.Error()))
	}
	switch {
	case len(result.Diagnostics) > 0:
	case *list:
		err = listKeys(os.Stdout, result.Files)
	default:
		err = generate(os.Stdout, result, *check)
	}
	// The wrappers come first, since mending these faults takes one to call.
	faults := diag.Sorted(append(result.Diagnostics, lint.Check(result.Builds)...))
	for _, d := range faults {
		d.Pos.Filename = relative(d.Pos.Filename)
		fmt.Fprintln(os.Stderr, d)
	}
	if err != nil {
		exit(1, err.Error())
	}
	if len(faults) > 0 {
		os.Exit(1)
	}
}

func generate(stdout io.Writer, result *parse.Result, check bool) error {
	changes, err := plan(result)
	if err != nil || len(changes) == 0 {
		return err
	}
	if !check {
		return apply(changes)
	}
	for _, c := range changes {
		if _, err := io.WriteString(stdout, c.diff()); err != nil {
			return err
		}
	}
	return errors.New("generated files are out of date; run lockgen without -check")
}

func exit(status int, message string) {
	fmt.Fprintln(os.Stderr, "lockgen:", message)
	os.Exit(status)
}

func moduleVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

// relative shortens a path as the compiler does.
func relative(path string) string {
	dir, _ := os.Getwd()
	if rel, err := filepath.Rel(dir, path); err == nil && len(rel) < len(path) {
		return rel
	}
	return path
}

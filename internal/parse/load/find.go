// Package load finds, reads and type-checks the packages of a run.
//
// It never reads lockgen's earlier output, which may be stale or broken.
// Instead it declares the wrappers and the as= names in memory, so that code that
// uses them type-checks before they exist. It takes the types of other modules'
// packages from the compiler's export data, unless a directive can affect them.
//
// Package go/packages only lists. Asked for types, it either has the go command
// compile the module's own packages after every edit, or checks the source of
// all their dependencies, and each takes several times as long.
package load

import (
	"cmp"
	"errors"
	"fmt"
	"go/token"
	"go/version"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/sync/errgroup"
	"golang.org/x/tools/go/packages"
)

// A Run is the packages that the command line names.
type Run struct {
	Fset     *token.FileSet
	Packages []*Package // sorted by path
	Base     Config     // the build that the environment and the tags select
	// NewerGo is set if a module asks for a newer Go than lockgen was built with.
	NewerGo    bool
	dir        string
	neighbours []*Package // the other packages of the run's modules
}

// RebuildAdvice is for a failure that a newer Go than lockgen's own may explain.
var RebuildAdvice = "this lockgen was built with " + runtime.Version() + `; under a newer Go, update it and run it as "go tool lockgen"`

// A Package is a directory of Go files.
type Package struct {
	Path    string
	Dir     string
	Files   []*File           // of every build, tests included
	Outputs map[string][]byte // the files that lockgen wrote, by path
	module  *packages.Module  // nil for a dependency
}

// Find reads the packages that the patterns name, as seen from dir.
func Find(dir string, tags, patterns []string) (*Run, error) {
	r := &Run{Fset: token.NewFileSet(), Base: baseConfig(tags), dir: dir}
	listed, err := r.match(patterns)
	if err != nil {
		return nil, err
	}
	if len(listed) == 0 {
		return nil, fmt.Errorf("no package matches %s", strings.Join(patterns, " "))
	}
	var errs []error
	for _, p := range listed {
		switch {
		case p.ID == "command-line-arguments":
			errs = append(errs, errors.New("name packages, not files: a wrapper needs all the methods of its type"))
		case p.Module != nil && p.Module.Main && p.Dir != "":
			r.NewerGo = r.NewerGo || version.Compare(version.Lang("go"+p.Module.GoVersion), version.Lang(runtime.Version())) > 0
			// Its errors may come from old output, and are found again if not.
			r.Packages = append(r.Packages, &Package{Path: p.PkgPath, Dir: p.Dir, module: p.Module})
		case len(p.Errors) > 0:
			errs = append(errs, errors.New(p.Errors[0].Msg))
		default:
			errs = append(errs, fmt.Errorf("%s is not in the main module or workspace; run lockgen in its own module", p.ID))
		}
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	slices.SortFunc(r.Packages, func(a, b *Package) int { return cmp.Compare(a.Path, b.Path) })
	r.findNeighbours()
	return r, inParallel(r.Packages, (*Package).read)
}

// match returns the packages that the patterns name. For the current directory,
// as under go generate, go.mod tells all, and asking the go command would take
// a third of the run.
func (r *Run) match(patterns []string) ([]*packages.Package, error) {
	if slices.Equal(patterns, []string{"."}) {
		if p := currentPackage(r.dir); p != nil {
			return []*packages.Package{p}, nil
		}
	}
	return r.list(r.Base, packages.NeedName|packages.NeedFiles|packages.NeedModule, patterns)
}

// currentPackage returns nil unless dir is plainly a package of its module.
func currentPackage(dir string) *packages.Package {
	dir, err := filepath.Abs(dir)
	entries, _ := os.ReadDir(dir)
	if err != nil || !slices.ContainsFunc(entries, isGoFile) {
		return nil
	}
	for root, below := dir, ""; root != filepath.Dir(root) && filepath.Base(root) != "vendor"; root = filepath.Dir(root) {
		if src, err := os.ReadFile(filepath.Join(root, "go.mod")); err == nil {
			mod, err := modfile.ParseLax("go.mod", src, nil)
			if err != nil || mod.Module == nil || mod.Go == nil {
				return nil
			}
			module := &packages.Module{Path: mod.Module.Mod.Path, GoVersion: mod.Go.Version, Dir: root, Main: true}
			return &packages.Package{PkgPath: module.Path + below, Dir: dir, Module: module}
		}
		below = "/" + filepath.Base(root) + below
	}
	return nil
}

func isGoFile(e os.DirEntry) bool {
	name := e.Name()
	return !e.IsDir() && strings.HasSuffix(name, ".go") && name[0] != '.' && name[0] != '_'
}

func (r *Run) list(c Config, mode packages.LoadMode, patterns []string) ([]*packages.Package, error) {
	cfg := &packages.Config{Mode: mode, Dir: r.dir, Env: append(os.Environ(), c.env...)}
	if len(c.context.BuildTags) > 0 {
		cfg.BuildFlags = []string{"-tags=" + strings.Join(c.context.BuildTags, ",")}
	}
	return packages.Load(cfg, patterns...)
}

// read reads the directory itself, since the go command does not say why it
// left a file out, and the output must cover the files of every build.
func (p *Package) read() error {
	entries, err := os.ReadDir(p.Dir)
	if err != nil {
		return err
	}
	var paths []string
	for _, e := range entries {
		if isGoFile(e) {
			paths = append(paths, filepath.Join(p.Dir, e.Name()))
		}
	}
	return p.readFiles(paths)
}

func (p *Package) readFiles(paths []string) error {
	p.Files, p.Outputs = nil, map[string][]byte{}
	for _, path := range paths {
		src, err := os.ReadFile(path)
		switch {
		case err != nil:
			return err
		case isOutput(path, src):
			p.Outputs[path] = src
		default:
			p.Files = append(p.Files, scanFile(path, src))
		}
	}
	return nil
}

// HasDirectives reports whether a file of any build has a directive.
func (p *Package) HasDirectives() bool {
	return slices.ContainsFunc(p.Files, func(f *File) bool { return f.HasDirectives })
}

func inParallel[T any](items []T, do func(T) error) error {
	var g errgroup.Group
	g.SetLimit(runtime.GOMAXPROCS(0))
	for _, item := range items {
		g.Go(func() error { return do(item) })
	}
	return g.Wait()
}

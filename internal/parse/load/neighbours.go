package load

import (
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/mod/modfile"
	"golang.org/x/tools/go/packages"
)

// findNeighbours reads the packages of the run's modules that the run does not
// name. One that cannot be read is passed over, so that it blocks nothing.
func (r *Run) findNeighbours() {
	named, modules := map[string]bool{}, map[string]*packages.Module{}
	for _, p := range r.Packages {
		named[p.Path], modules[p.module.Path] = true, p.module
	}
	for _, m := range modules {
		for _, dir := range directories(m.Dir) {
			if p := (&Package{Path: path.Join(m.Path, dir), Dir: filepath.Join(m.Dir, dir), module: m}); !named[p.Path] {
				r.neighbours = append(r.neighbours, p)
			}
		}
	}
	_ = inParallel(r.neighbours, (*Package).read)
}

// Modules returns every package of the run's modules, named by the run or not.
func (r *Run) Modules() []*Package {
	return slices.Concat(r.Packages, r.neighbours)
}

// directories returns those that "./..." covers in a module, relative to its
// root. Asking the go command would add half to a run on one package.
func directories(root string) []string {
	var ignores []*modfile.Ignore
	src, _ := os.ReadFile(filepath.Join(root, "go.mod"))
	if mod, err := modfile.ParseLax("go.mod", src, nil); err == nil {
		ignores = mod.Ignore
	}
	outside := func(dir string) bool {
		_, err := os.Stat(filepath.Join(root, dir, "go.mod"))
		name := path.Base(dir)
		return err == nil || name[0] == '.' || name[0] == '_' || name == "testdata" || name == "vendor" ||
			slices.ContainsFunc(ignores, func(i *modfile.Ignore) bool {
				return strings.HasSuffix("/./"+dir, "/"+strings.TrimSuffix(i.Path, "/"))
			})
	}
	var dirs []string
	_ = fs.WalkDir(os.DirFS(root), ".", func(dir string, e fs.DirEntry, err error) error {
		switch {
		case err != nil || e.IsDir() && dir != "." && outside(dir):
			return fs.SkipDir
		case e.IsDir():
			dirs = append(dirs, dir)
		}
		return nil
	})
	return dirs
}

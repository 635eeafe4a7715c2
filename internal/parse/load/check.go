package load

import (
	"bufio"
	"errors"
	"fmt"
	"go/ast"
	"go/token"
	"go/types"
	"os"
	"slices"

	"golang.org/x/tools/go/gcexportdata"
)

// A Unit is a package that was type-checked from source, in one build.
type Unit struct {
	Package  *Package
	Root     bool // it is one of the run's
	External bool // it is the package's external tests
	Files    []*File
	Syntax   []*ast.File // of each of Files
	Outline  *Outline    // nil if the package has no directives
	Types    *types.Package
	Info     *types.Info
	// Errors are its type errors. Most are no concern of lockgen's: the package
	// may be waiting for another generator.
	Errors    []types.Error
	Malformed bool // a file has a syntax error

	path    string
	imports map[string]string // where a path in the source leads, if elsewhere
}

// FileAt returns the file that holds pos, or nil.
func (u *Unit) FileAt(pos token.Pos) *File {
	for i, syntax := range u.Syntax {
		if syntax.FileStart <= pos && pos <= syntax.FileEnd {
			return u.Files[i]
		}
	}
	return nil
}

// Check type-checks, in one build, those of pkgs that have directives or can
// reach a package that has, and if importers is set the packages of their modules
// that can reach one of those directives. It returns them along with the
// dependencies that can reach directives or are in those modules, each unit after
// those it imports.
func (r *Run) Check(c Config, pkgs []*Package, importers bool) ([]*Unit, error) {
	g, err := r.graph(c, pkgs, importers)
	if err != nil {
		return nil, err
	}
	var files []*File
	for _, u := range g.units {
		if u.Package.HasDirectives() && !u.External {
			files = append(files, u.Package.Files...)
		} else if !u.External {
			files = append(files, u.Files...)
		}
	}
	_ = inParallel(files, func(f *File) error {
		_, err := f.Parse(r.Fset) // kept for whoever reports on the file
		return err
	})
	ch := &checker{graph: g, fset: r.Fset, config: c, loaded: map[string]*types.Package{}}
	for _, u := range g.starts {
		if g.reachesDirectives(u.path) {
			ch.check(u)
		}
	}
	return ch.checked, ch.err
}

type checker struct {
	*graph
	fset    *token.FileSet
	config  Config
	loaded  map[string]*types.Package // from export data
	checked []*Unit
	err     error // export data that could not be read
}

type importerFunc func(path string) (*types.Package, error)

func (f importerFunc) Import(path string) (*types.Package, error) { return f(path) }

func (c *checker) check(u *Unit) {
	if u.Types != nil {
		return
	}
	name := u.Files[0].pkgName
	if u.Package.HasDirectives() {
		u.Outline = u.Package.outline(c.fset, name)
	}
	var withStandIns []*ast.File
	for _, f := range u.Files {
		syntax, err := f.Parse(c.fset)
		u.Syntax, u.Malformed = append(u.Syntax, syntax), u.Malformed || err != nil
		extended := *syntax
		if u.Outline != nil && f.err == nil {
			extended.Decls = slices.Concat(syntax.Decls, u.Outline.standIns(c.fset, f), u.Outline.standInsInPlace(c.fset, f))
		}
		withStandIns = append(withStandIns, &extended)
	}
	u.Types = types.NewPackage(u.path, name)
	u.Info = &types.Info{
		Types:      map[ast.Expr]types.TypeAndValue{},
		Instances:  map[*ast.Ident]types.Instance{},
		Defs:       map[*ast.Ident]types.Object{},
		Uses:       map[*ast.Ident]types.Object{},
		Implicits:  map[ast.Node]types.Object{},
		Selections: map[*ast.SelectorExpr]*types.Selection{},
	}
	wanted := u.Package.module != nil || c.reachesDirectives(u.path)
	conf := &types.Config{
		Importer:         importerFunc(func(path string) (*types.Package, error) { return c.importFor(u, path) }),
		IgnoreFuncBodies: !wanted,
		FakeImportC:      true,
		Sizes:            types.SizesFor("gc", c.config.context.GOARCH),
		Error: func(err error) {
			if e, ok := errors.AsType[types.Error](err); ok && !e.Soft {
				u.Errors = append(u.Errors, e)
			}
		},
	}
	_ = types.NewChecker(conf, c.fset, u.Types, u.Info).Files(withStandIns) // its errors are in u.Errors
	if wanted {
		c.checked = append(c.checked, u)
	}
}

func (c *checker) importFor(from *Unit, path string) (*types.Package, error) {
	if path == "unsafe" {
		return types.Unsafe, nil
	}
	if resolved, ok := from.imports[path]; ok {
		path = resolved
	}
	if u := c.units[path]; u != nil {
		c.check(u)
		if !u.Types.Complete() {
			return nil, errors.New("import cycle")
		}
		return u.Types, nil
	}
	if pkg := c.loaded[path]; pkg != nil && pkg.Complete() {
		return pkg, nil
	}
	listed := c.listed[path]
	switch {
	case listed != nil && listed.ExportFile != "":
		pkg, err := c.readExport(listed.ExportFile, path)
		if err != nil && c.err == nil {
			c.err = fmt.Errorf("reading the types of %s: %w\n%s", path, err, RebuildAdvice)
		}
		return pkg, err
	case listed != nil && len(listed.Errors) > 0:
		return nil, errors.New(listed.Errors[0].Msg)
	}
	return nil, errors.New("no such package")
}

func (c *checker) readExport(file, path string) (*types.Package, error) {
	f, err := os.Open(file)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	r, err := gcexportdata.NewReader(bufio.NewReader(f)) //nolint:staticcheck // Go 1.27 still writes archives.
	if err != nil {
		return nil, err
	}
	return gcexportdata.Read(r, c.fset, c.loaded, path)
}

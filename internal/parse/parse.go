// Package parse turns packages and their comments into a checked model of the
// files to generate, or into diagnostics.
package parse

import (
	"cmp"
	"errors"
	"go/scanner"
	"go/token"
	"go/types"
	"maps"
	"path/filepath"
	"slices"

	"github.com/lockgen/lockgen/internal/parse/diag"
	"github.com/lockgen/lockgen/internal/parse/load"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A Result is the outcome of a run. If it has diagnostics, it has no files.
type Result struct {
	Diagnostics []diag.Diagnostic
	Files       []*model.File     // sorted by path
	Existing    map[string][]byte // what lockgen wrote earlier, by path
	Builds      []*Build          // first the one that the environment selects
}

// Packages reads the packages that the patterns name, as seen from dir. Faults
// in their source are diagnostics; the error is for a run that could not be made.
func Packages(dir string, tags, patterns []string) (*Result, error) {
	found, err := load.Find(dir, tags, patterns)
	if err != nil {
		return nil, err
	}
	r := &run{
		Run:   found,
		diags: &diag.List{Fset: found.Fset},
		out:   output{files: map[string]*model.File{}, wrappers: map[wrapperID]*model.Wrapper{}, methods: map[methodID]bool{}},
	}
	result := &Result{Existing: map[string][]byte{}}
	for _, p := range r.Packages {
		maps.Copy(result.Existing, p.Outputs)
		for _, f := range p.Files {
			r.checkComments(p, f)
		}
	}
	if err := r.checkBuild(r.Base, r.Packages, true); err != nil {
		return nil, err
	}
	for _, p := range r.Packages {
		if err := r.checkOtherBuilds(p); err != nil {
			return nil, err
		}
		r.checkOverwrites(p)
	}
	result.Diagnostics, result.Builds = r.diags.Sorted(), r.builds
	if len(result.Diagnostics) == 0 {
		result.Files = r.out.sorted()
	}
	return result, nil
}

// A run holds what outlasts one build.
type run struct {
	*load.Run
	diags  *diag.List
	builds []*Build
	out    output

	originals *originals // see written
}

// A Build holds what is known of the packages in one configuration.
type Build struct {
	*run
	Units       []*load.Unit                // each after those that it imports
	Importers   bool                        // Units has the rest of the module's importers too
	Annotations map[*types.Func]*Annotation // the methods that a wrapper locks
	InPlace     map[*types.Func]*Annotation // the functions and methods that have as=

	declaring map[*types.Func]*Annotation // those of InPlace, by what they declare
	wrapped   map[*types.TypeName]bool
	standIns  map[types.Object]*types.TypeName // each wrapper and constructor, and the type that it is for
	members   map[types.Type]map[string]member // memo of membersOf
}

func (r *run) checkBuild(c load.Config, pkgs []*load.Package, importers bool) error {
	units, err := r.Check(c, pkgs, importers)
	if err != nil {
		return err
	}
	b := &Build{
		run:         r,
		Units:       units,
		Importers:   importers,
		Annotations: map[*types.Func]*Annotation{},
		InPlace:     map[*types.Func]*Annotation{},
		declaring:   map[*types.Func]*Annotation{},
		wrapped:     map[*types.TypeName]bool{},
		standIns:    map[types.Object]*types.TypeName{},
		members:     map[types.Type]map[string]member{},
	}
	r.builds = append(r.builds, b)
	var roots []*load.Unit
	for _, u := range units {
		// What the parser made of a broken file would only bring false reports.
		if u.Root && !r.parses(u.Package, u.Files...) {
			continue
		}
		if u.Outline != nil {
			b.adopt(u, b.withoutCopies(u, b.readAnnotations(u)))
			b.declareWrappers(u)
		}
		if u.Root {
			roots = append(roots, u)
		}
	}
	for _, u := range roots {
		if u.Outline != nil {
			e := &emitter{b, u}
			e.wrapTypes()
			e.declareInPlace()
		}
	}
	return nil
}

// checkOtherBuilds covers the files that the base build leaves out, so that
// the output is the same on every machine.
func (r *run) checkOtherBuilds(p *load.Package) error {
	checked := []load.Config{r.Base}
	for _, when := range p.Builds(r.Fset) {
		if slices.ContainsFunc(checked, func(c load.Config) bool { return c.Includes(when) }) {
			continue
		}
		if c, ok := r.Base.Satisfying(when); ok {
			checked = append(checked, c)
			if err := r.checkBuild(c, []*load.Package{p}, false); err != nil {
				return err
			}
		}
	}
	return nil
}

// parses reports the syntax errors of the files, and whether there were none.
// A package with no directives has nothing to generate, and is left to the compiler.
func (r *run) parses(p *load.Package, files ...*load.File) bool {
	if !p.HasDirectives() {
		return true
	}
	ok := true
	for _, f := range files {
		_, err := f.Parse(r.Fset)
		if list, failed := errors.AsType[scanner.ErrorList](err); failed {
			message := "syntax error: " + list[0].Msg
			if r.NewerGo {
				message += "; " + load.RebuildAdvice
			}
			r.diags.Add(list[0].Pos, message)
			ok = false
		}
	}
	return ok
}

func (r *run) checkOverwrites(p *load.Package) {
	for _, f := range p.Files {
		if r.out.files[f.Path] != nil || filepath.Base(f.Path) == model.CheckName && p.HasDirectives() {
			r.diags.Add(token.Position{Filename: f.Path, Line: 1, Column: 1},
				"lockgen needs this file's name for its output, but did not write it; rename or delete the file")
		}
	}
}

// An output merges the wrappers that each build found.
type output struct {
	files    map[string]*model.File
	wrappers map[wrapperID]*model.Wrapper
	methods  map[methodID]bool
}

type wrapperID struct {
	file *model.File
	name string
}

type methodID struct {
	file  *model.File
	of    *model.Wrapper
	label string
}

// file returns the file for a unit's declarations under a constraint.
func (o *output) file(u *load.Unit, when load.Constraint) *model.File {
	path := filepath.Join(u.Package.Dir, when.OutputName(u.External))
	if o.files[path] == nil {
		declared := map[string]bool{}
		for name := range u.Outline.Declared {
			declared[name] = true
		}
		o.files[path] = &model.File{Path: path, Package: u.Types.Name(), Constraint: when.String(), Declared: declared}
	}
	return o.files[path]
}

// addWrapper returns w, or the same wrapper as an earlier build found it.
func (o *output) addWrapper(f *model.File, w *model.Wrapper) *model.Wrapper {
	id := wrapperID{f, w.Name}
	if o.wrappers[id] == nil {
		o.wrappers[id] = w
		f.Wrappers = append(f.Wrappers, w)
	}
	return o.wrappers[id]
}

func (o *output) addMethod(f *model.File, m *model.Method) {
	id := methodID{f, m.Of, m.Label}
	if o.methods[id] {
		return
	}
	o.methods[id] = true
	f.Methods = append(f.Methods, m)
	if m.Of != nil {
		m.Of.Members[m.Name] = true
	}
}

// sorted orders everything by name, with locked methods before forwarded ones,
// since the order of the builds depends on the machine.
func (o *output) sorted() []*model.File {
	forwarded := func(m *model.Method) int {
		if m.Locks == nil && m.Via == nil {
			return 1
		}
		return 0
	}
	wrapper := func(m *model.Method) string {
		if m.Of == nil {
			return ""
		}
		return m.Of.Name
	}
	files := slices.SortedFunc(maps.Values(o.files), func(a, b *model.File) int { return cmp.Compare(a.Path, b.Path) })
	for _, f := range files {
		slices.SortFunc(f.Wrappers, func(a, b *model.Wrapper) int { return cmp.Compare(a.Name, b.Name) })
		slices.SortFunc(f.Methods, func(a, b *model.Method) int {
			return cmp.Or(cmp.Compare(wrapper(a), wrapper(b)), forwarded(a)-forwarded(b), cmp.Compare(a.Label, b.Label))
		})
	}
	return files
}

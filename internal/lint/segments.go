package lint

import (
	"fmt"
	"go/ast"
	"go/token"
	"slices"

	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/load"
	"github.com/lockgen/lockgen/internal/spec"
)

// A keyLine is a directive, as far as segments go.
type keyLine struct {
	*directive.Directive
	method string
	of     *parse.Annotation // nil in a package that has no types
	pos    token.Pos
}

// checkSegments reports directives that can name the same key, and split it
// differently. A segment is a key of its own in Redis, so they do not exclude each
// other, and neither count is a limit.
func checkSegments(p *pass) {
	byShape := map[string][]keyLine{}
	for _, a := range p.Annotated {
		if f := p.FileAt(a.Method.Pos()); f.When.Test || a.Faulty || p.Ignored(a.Method.Pos()) {
			continue
		}
		for _, k := range p.keys.Of(a) {
			byShape[k.Shape()] = append(byShape[k.Shape()], keyLine{k.Directive, a.Method.Pkg().Name() + "." + lockedName(k), a, k.Comment})
		}
	}
	for _, line := range unloadedLines(p) {
		if shape := spec.Shape(line.Key.String()); byShape[shape] != nil {
			byShape[shape] = append(byShape[shape], line)
		}
	}
	for _, lines := range byShape {
		reportSegments(p, lines)
	}
}

// reportSegments blames the lines that have segments. If no line of the run has, it
// blames the first of those.
func reportSegments(p *pass, lines []keyLine) {
	differs := slices.IndexFunc(lines, func(l keyLine) bool { return l.Options.Segments != lines[0].Options.Segments })
	if differs < 0 {
		return
	}
	blamed := slices.DeleteFunc(slices.Clone(lines), func(l keyLine) bool { return !p.InRun(l.of) })
	if slices.ContainsFunc(blamed, func(l keyLine) bool { return l.Options.Segmented }) {
		blamed = slices.DeleteFunc(blamed, func(l keyLine) bool { return !l.Options.Segmented })
	} else {
		blamed = blamed[:min(1, len(blamed))]
	}
	for _, line := range blamed {
		other := lines[0]
		if other.Options.Segments == line.Options.Segments {
			other = lines[differs]
		}
		has := "no segments"
		if other.Options.Segmented {
			has = fmt.Sprint("segments=", other.Options.Segments)
		}
		if at, _ := line.Offset("segments"); !p.settled(line.pos) || !p.settled(other.pos) {
			p.report(line.pos+token.Pos(at), line.of, "%s can name the same key with %s, so the two do not exclude each other; "+
				"give both the same segments, or keys that differ", other.method, has)
		}
	}
}

// unloadedLines returns the directives of the module's packages that the run has
// no other reason to look at. Their placeholders are not resolved.
func unloadedLines(p *pass) (all []keyLine) {
	loaded := map[*load.Package]bool{}
	for _, u := range p.Units {
		loaded[u.Package] = true
	}
	for _, pkg := range p.Modules() {
		for _, f := range pkg.Files {
			if loaded[pkg] || !p.Importers || !f.HasDirectives || f.Generated || f.When.Test || !p.Base.Includes(f.When) {
				continue
			}
			if syntax, err := f.Parse(p.Fset); err == nil {
				all = append(all, linesOf(syntax)...)
			}
		}
	}
	return all
}

func linesOf(file *ast.File) (all []keyLine) {
	add := func(name *ast.Ident, doc *ast.CommentGroup) {
		for _, c := range load.Directives(doc) {
			ignored := slices.ContainsFunc(doc.List, func(c *ast.Comment) bool { return directive.Classify(c.Text) == directive.Ignore })
			if d, errs := directive.Parse(c.Text); d != nil && len(errs) == 0 && !ignored {
				all = append(all, keyLine{Directive: d, method: file.Name.Name + "." + name.Name, pos: c.Pos()})
			}
		}
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n := n.(type) {
		case *ast.FuncDecl:
			add(n.Name, n.Doc)
			return false
		case *ast.Field:
			if len(n.Names) > 0 {
				add(n.Names[0], n.Doc)
			}
		}
		return true
	})
	return all
}

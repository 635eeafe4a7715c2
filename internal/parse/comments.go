package parse

import (
	"go/ast"
	"go/token"
	"slices"

	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/load"
)

// A site is the declaration of a method or a function, where directives belong.
type site struct {
	Name *ast.Ident
	doc  *ast.CommentGroup
	Type *ast.FuncType

	function bool // it has no receiver
}

// sites returns a file's functions, and the methods of its top-level defined types.
func sites(file *ast.File) []site {
	var all []site
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			all = append(all, site{decl.Name, decl.Doc, decl.Type, decl.Recv == nil})
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok && !spec.Assign.IsValid() && spec.Name.Name != "_" {
					all = append(all, interfaceSites(spec.Type)...)
				}
			}
		}
	}
	return slices.DeleteFunc(all, func(s site) bool { return s.Name.Name == "_" })
}

func interfaceSites(x ast.Expr) []site {
	var all []site
	if iface, ok := ast.Unparen(x).(*ast.InterfaceType); ok {
		for _, m := range iface.Methods.List {
			if fn, ok := m.Type.(*ast.FuncType); ok && len(m.Names) > 0 {
				all = append(all, site{m.Names[0], m.Doc, fn, false})
			}
		}
	}
	return all
}

// checkComments reports the comments that are meant for lockgen but would have
// no effect. It needs no types, so it covers the files of every build.
func (r *run) checkComments(p *load.Package, f *load.File) {
	if !f.HasComments && (!f.Unreadable() || !r.Base.Includes(f.When)) {
		return
	}
	syntax, err := f.Parse(r.Fset)
	if err != nil {
		r.parses(p, f)
		return
	}
	docs := map[*ast.CommentGroup]site{}
	for _, s := range sites(syntax) {
		docs[s.doc] = s
	}
	_, built := r.Base.Satisfying(f.When)
	for _, group := range syntax.Comments {
		hasDirective := len(load.Directives(group)) > 0
		s, attached := docs[group]
		for _, c := range group.List {
			switch kind := directive.Classify(c.Text); {
			case f.Generated && kind != directive.Prose && r.written().haveComment(c, s):
			case kind == directive.Misspelt:
				r.diags.Addf(c.Pos(), `misspelt directive, which would have no effect; start it with exactly //lock:key=" or //lock:ignore, in lower case, with no spaces and with ASCII punctuation`)
			case kind == directive.Ignore && directive.Reason(c.Text) == "":
				r.diags.Addf(c.Pos(), "ignore: no reason given; write //lock:ignore and then why this is safe")
			case kind == directive.Lock && !attached:
				r.diags.Addf(c.Pos(), "%s", r.whyDetached(f, syntax, group))
			case kind == directive.Lock && !built:
				r.diags.Addf(c.Pos(), "no build includes this file (%s), so it can have no wrapper; move the method, or remove the directive", f.When)
			case kind == directive.Lock && s.function && load.InPlaceName(group) == "":
				r.refuseFunction(c, s)
			case hasDirective && directive.Continues(c.Text):
				r.diags.Addf(c.Pos(), "options on a line of their own would have no effect; move them to the //lock:key line")
			}
		}
	}
}

// refuseFunction reports a directive on a function that has no valid as=.
func (r *run) refuseFunction(c *ast.Comment, s site) {
	_, errs := directive.Parse(c.Text)
	r.reportAt(c.Pos(), errs)
	if len(errs) == 0 && c == load.Directives(s.doc)[0] {
		r.diags.Addf(c.Pos(), "directive on a function, which no wrapper can stand in for; %s", InPlaceAdvice(s.Name.Name))
	}
}

func (r *run) reportAt(comment token.Pos, errs []directive.Error) {
	for _, err := range errs {
		r.diags.Addf(comment+token.Pos(err.Offset), "%s", err.Message)
	}
}

// whyDetached says what a directive stands on, if not on a method or a function.
func (r *run) whyDetached(f *load.File, syntax *ast.File, group *ast.CommentGroup) string {
	if !f.StartsLine(group.Pos()) {
		return "directive after code on its line; move it to a line of its own, directly above the method"
	}
	const advice = "; put it on a method of a top-level type or interface"
	for n := range ast.Preorder(syntax) {
		switch n := n.(type) {
		case *ast.GenDecl:
			if n.Doc == group {
				return "directive on a " + n.Tok.String() + " declaration" + advice
			}
		case *ast.Field:
			if n.Doc == group {
				return "directive on a field, an embedded type or a method of an unnamed or local interface" + advice
			}
		}
	}
	return "directive is not attached to a method; put it directly above one, with no blank line between"
}

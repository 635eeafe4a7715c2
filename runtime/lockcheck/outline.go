package lockcheck

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	// Looser than lockgen's own, so that a misspelt directive sends the user to it.
	directive = regexp.MustCompile(`(?im)^\s*//\s*lock:\s*\w+\s*=`)
	asOption  = regexp.MustCompile(`\sas=`)
	locker    = regexp.MustCompile(`^\*(\w+\.)?Locker$`)
)

// Outline returns what the generated code of package pkg in dir is made from,
// sorted: every directive, the methods of the wrapped types and of those that they
// embed, and what has as=, with the fields from which it may take its Locker.
//
// Generated tests hold these lines, so a change to their form fails every user's
// test until they generate again.
func Outline(dir, pkg string, wrapped []string) []string {
	o := &outline{
		methods: map[string][]string{},
		embeds:  map[string][]ast.Expr{},
		fields:  map[string][]*ast.Field{},
		aliases: map[string]ast.Expr{},
		owners:  map[*ast.CommentGroup]string{},
	}
	entries, _ := os.ReadDir(dir) // with no source there is no outline
	for _, entry := range entries {
		if file := source(dir, entry.Name(), pkg); file != nil {
			o.read(file)
		}
	}

	embedders := map[string]bool{}
	for name := range o.withEmbedded(wrapped) {
		o.lines, embedders[name] = append(o.lines, o.methods[name]...), true
	}
	for name := range o.withEmbedded(o.inPlace) {
		o.lines, embedders[name] = append(o.lines, o.lockers(name)...), true
	}
	for name := range embedders {
		for _, typ := range o.embeds[name] {
			o.lines = append(o.lines, name+" has "+types.ExprString(typ))
		}
	}
	slices.Sort(o.lines)
	return o.lines
}

// source parses a file, or returns nil if nothing is generated from it.
func source(dir, name, pkg string) *ast.File {
	if !strings.HasSuffix(name, ".go") || name[0] == '.' || name[0] == '_' {
		return nil
	}
	src, _ := os.ReadFile(filepath.Join(dir, name)) // then it has no package name
	if strings.HasSuffix(name, "_test.go") && !directive.Match(src) {
		return nil
	}
	file, _ := parser.ParseFile(token.NewFileSet(), name, string(src), parser.ParseComments|parser.SkipObjectResolution)
	if file.Name.Name != pkg && file.Name.Name != pkg+"_test" || strings.HasPrefix(name, "lock_") && ast.IsGenerated(file) {
		return nil
	}
	return file
}

// An outline gathers a package's declarations, in all its builds. Its maps are by
// the name of a type.
type outline struct {
	lines   []string
	inPlace []string // the types that have a method with as=
	methods map[string][]string
	embeds  map[string][]ast.Expr // and the type that it is defined by
	fields  map[string][]*ast.Field
	aliases map[string]ast.Expr
	owners  map[*ast.CommentGroup]string // what each doc comment documents
}

func (o *outline) read(file *ast.File) {
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			o.readFunc(decl)
		case *ast.GenDecl:
			for _, spec := range decl.Specs {
				if spec, ok := spec.(*ast.TypeSpec); ok {
					o.readType(spec)
				}
			}
		}
	}
	for _, group := range file.Comments {
		for _, c := range group.List {
			if isDirective(c) {
				keyEnd := strings.LastIndexByte(c.Text, '"') + 1
				options, _, _ := strings.Cut(c.Text[keyEnd:], "//")
				words := append([]string{o.owners[group], c.Text[:keyEnd]}, strings.Fields(options)...)
				o.lines = append(o.lines, strings.Join(words, " "))
			}
		}
	}
}

func isDirective(c *ast.Comment) bool {
	return strings.HasPrefix(c.Text, "//") && directive.MatchString(c.Text)
}

func (o *outline) readFunc(fn *ast.FuncDecl) {
	receiver := ""
	if fn.Recv.NumFields() > 0 {
		typ := fn.Recv.List[0].Type
		receiver = "(" + types.ExprString(typ) + ") "
		o.addMethod(baseName(typ), fn.Name, fn.Type, fn.Doc)
	} else {
		o.owners[fn.Doc] = fn.Name.Name
	}
	if fn.Doc == nil || !slices.ContainsFunc(fn.Doc.List, func(c *ast.Comment) bool { return isDirective(c) && asOption.MatchString(c.Text) }) {
		return
	}
	o.lines = append(o.lines, "func "+receiver+fn.Name.Name+signature(fn.Type))
	if receiver != "" {
		o.inPlace = append(o.inPlace, baseName(fn.Recv.List[0].Type))
	}
}

func (o *outline) readType(spec *ast.TypeSpec) {
	name := spec.Name.Name
	switch body := ast.Unparen(spec.Type).(type) {
	case *ast.StructType:
		for _, f := range body.Fields.List {
			if f.Names == nil {
				o.embeds[name] = append(o.embeds[name], f.Type)
			} else {
				o.fields[name] = append(o.fields[name], f)
			}
		}
	case *ast.InterfaceType:
		for _, f := range body.Methods.List {
			if f.Names == nil {
				o.embeds[name] = append(o.embeds[name], f.Type)
			} else {
				o.addMethod(name, f.Names[0], f.Type, f.Doc)
			}
		}
	default:
		o.embeds[name] = append(o.embeds[name], body)
		if spec.Assign.IsValid() {
			o.aliases[name] = body
		}
	}
}

func (o *outline) addMethod(owner string, name *ast.Ident, typ ast.Expr, doc *ast.CommentGroup) {
	o.owners[doc] = owner + "." + name.Name
	o.methods[owner] = append(o.methods[owner], o.owners[doc]+signature(typ))
}

// withEmbedded returns the named types, and all that they embed.
func (o *outline) withEmbedded(names []string) map[string]bool {
	all := map[string]bool{}
	var add func(name string)
	add = func(name string) {
		if !all[name] {
			all[name] = true
			for _, typ := range o.embeds[name] {
				add(baseName(typ))
			}
		}
	}
	for _, name := range names {
		add(name)
	}
	return all
}

// lockers returns a line for each field of a type that may be a Locker.
func (o *outline) lockers(owner string) []string {
	var lines []string
	for _, f := range o.fields[owner] {
		for _, name := range f.Names {
			if locker.MatchString(o.unaliased(f.Type)) {
				lines = append(lines, owner+"."+name.Name+" "+types.ExprString(f.Type))
			}
		}
	}
	return lines
}

// unaliased spells a type, or a pointer to one, without the package's own aliases.
func (o *outline) unaliased(typ ast.Expr) string {
	text := types.ExprString(typ)
	for range len(o.aliases) { // in broken code they may form a ring
		name := strings.TrimLeft(text, "*")
		if o.aliases[name] == nil {
			break
		}
		text = strings.TrimSuffix(text, name) + types.ExprString(o.aliases[name])
	}
	return text
}

func baseName(typ ast.Expr) string {
	name, _, _ := strings.Cut(types.ExprString(typ), "[")
	return strings.Trim(name, "*()")
}

// signature spells what follows a function's name. go/types leaves out the type
// parameters, so they are spelt as a list of ordinary ones.
func signature(typ ast.Expr) string {
	text := strings.TrimPrefix(types.ExprString(typ), "func")
	if fn, ok := typ.(*ast.FuncType); ok && fn.TypeParams != nil {
		list := signature(&ast.FuncType{Params: fn.TypeParams})
		return "[" + list[1:len(list)-1] + "]" + text
	}
	return text
}

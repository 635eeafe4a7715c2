package load

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/model"
)

// standIns returns declarations that take the place of the wrappers of the
// types in f. Each embeds the wrapped type, and so has its methods. They belong
// at the end of f, since the constraints of type parameters need its imports.
func (o *Outline) standIns(fset *token.FileSet, f *File) []ast.Decl {
	var src strings.Builder
	for _, decl := range f.syntax.Decls {
		gen, ok := decl.(*ast.GenDecl)
		if !ok || gen.Tok != token.TYPE {
			continue
		}
		for _, spec := range gen.Specs {
			spec := spec.(*ast.TypeSpec)
			t := o.Types[spec.Name.Name]
			if t == nil || !t.Wrapped {
				continue
			}
			wrapper, constructor := WrapperNames(t.Name)
			if o.Declared[wrapper].IsValid() || o.Declared[constructor].IsValid() {
				continue
			}
			params, args := typeParams(f, spec.TypeParams)
			star := "*"
			if t.isInterface {
				star = ""
			}
			// The package's own code can reach the real wrapper's field.
			field := "inner"
			if t.Methods[field] != nil {
				field = "_"
			}
			// The alias keeps the field from hiding a method named like the type.
			fmt.Fprintf(&src, "type %[8]s%[1]s%[4]s = %[1]s%[5]s\n"+
				"type %[2]s%[4]s struct{ %[6]s%[8]s%[1]s%[5]s; %[7]s %[6]s%[1]s%[5]s }\n"+
				"func %[3]s%[4]s(%[6]s%[1]s%[5]s, interface{}) *%[2]s%[5]s { for {} }\n",
				t.Name, wrapper, constructor, params, args, star, field, model.StandInPrefix)
		}
	}
	return parseDecls(fset, src.String())
}

// standInsInPlace returns a declaration for each as= name in f, with the
// signature of the function that has the directive.
func (o *Outline) standInsInPlace(fset *token.FileSet, f *File) []ast.Decl {
	var (
		src    strings.Builder
		places []*InPlace
	)
	for _, decl := range f.syntax.Decls {
		fn, ok := decl.(*ast.FuncDecl)
		if !ok {
			continue
		}
		if p := o.InPlace[fn.Name]; p != nil && !p.Taken.IsValid() {
			places = append(places, p)
			src.WriteString(f.text(fn.Pos(), fn.Name.Pos()) + p.Name + f.text(fn.Name.End(), fn.Type.End()) + " { for {} }\n")
		}
	}
	decls := parseDecls(fset, src.String())
	for i, p := range places {
		p.StandIn = decls[i].(*ast.FuncDecl).Name
	}
	return decls
}

func parseDecls(fset *token.FileSet, src string) []ast.Decl {
	if src == "" {
		return nil
	}
	syntax, _ := parser.ParseFile(fset, "", "package p\n"+src, parser.SkipObjectResolution)
	return syntax.Decls
}

// typeParams returns a list of type parameters as declared, and as arguments.
func typeParams(f *File, list *ast.FieldList) (params, args string) {
	if list.NumFields() == 0 {
		return "", ""
	}
	n := 0
	for _, field := range list.List {
		for _, ident := range field.Names {
			name := TypeParamName(ident.Name, n)
			params += name + " " + f.text(field.Type.Pos(), field.Type.End()) + ","
			args += name + ","
			n++
		}
	}
	return "[" + params + "]", "[" + args + "]"
}

// TypeParamName returns a name by which the type parameter at an index can be
// passed on, which a blank one cannot.
func TypeParamName(name string, index int) string {
	if name == "_" {
		return fmt.Sprintf("_T%d", index)
	}
	return name
}

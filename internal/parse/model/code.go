package model

import (
	"go/types"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// Code is a fragment of Go source whose imports and variables have no names
// yet, because only the whole file can tell which names are free.
type Code []Piece

// A Piece is one of: source text, the name Text in an imported package, a
// variable, or the receiver of the annotated method.
type Piece struct {
	Text  string
	From  Import
	Var   *Var
	Inner bool
}

// An Import is a package, with the name that it declares.
type Import struct {
	Path, Name string
}

// A Var is a parameter, a result or a local variable.
type Var struct {
	Name  string // kept if it is free
	Given bool   // the user chose Name, so it has the first claim
}

// Code returns a reference to v.
func (v *Var) Code() Code {
	return Code{{Var: v}}
}

// Inner returns a reference to the wrapped pointer or interface, or in place to
// the receiver.
func Inner() Code {
	return Code{{Inner: true}}
}

// Text returns source text. The names in it belong to the file's own package
// or to the language.
func Text(source string) Code {
	return Code{{Text: source}}
}

// Std returns a name in a top-level package of the standard library.
func Std(pkg, name string) Code {
	return Code{{Text: name, From: Import{Path: pkg, Name: pkg}}}
}

// Name returns a top-level name of pkg, as seen from the package home.
func Name(home, pkg *types.Package, name string) Code {
	if pkg == home {
		return Text(name)
	}
	return Code{{Text: name, From: Import{Path: pkg.Path(), Name: pkg.Name()}}}
}

// Format replaces each %s in format with the next argument.
func Format(format string, args ...Code) Code {
	var code Code
	for i, text := range strings.Split(format, "%s") {
		if i > 0 {
			code = append(code, args[i-1]...)
		}
		code = append(code, Text(text)...)
	}
	return code
}

// Join puts the separator between the fragments.
func Join(fragments []Code, separator string) Code {
	return Format(strings.Join(slices.Repeat([]string{"%s"}, len(fragments)), separator), fragments...)
}

// Type returns the spelling of t, as seen from the package home. It keeps
// aliases, and struct tags to the letter.
func Type(home *types.Package, t types.Type) Code {
	// go/types prints each package as its index between two NULs. The user's
	// text cannot hold one, since tags are printed quoted.
	var pkgs []*types.Package
	text := types.TypeString(t, func(pkg *types.Package) string {
		if pkg == home {
			return ""
		}
		pkgs = append(pkgs, pkg)
		return "\x00" + strconv.Itoa(len(pkgs)-1) + "\x00"
	})
	parts := strings.Split(text, "\x00")
	code := Text(parts[0])
	for i := 1; i < len(parts); i += 2 {
		index, _ := strconv.Atoi(parts[i])
		selected := parts[i+1][len("."):]
		rest := strings.TrimLeftFunc(selected, func(r rune) bool {
			return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r)
		})
		code = slices.Concat(code, Name(home, pkgs[index], selected[:len(selected)-len(rest)]), Text(rest))
	}
	return code
}

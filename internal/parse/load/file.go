package load

import (
	"bytes"
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/model"
)

// A File is a Go file that lockgen did not write.
type File struct {
	Path          string
	When          Constraint
	HasDirectives bool
	HasComments   bool // directives, or other comments that are meant for lockgen
	Generated     bool // by another tool

	src     []byte
	pkgName string // "" if the file does not start like Go source
	imports []string
	syntax  *ast.File
	err     error
}

// scanFile learns what decides whether a file needs parsing and types, which
// most files in a large run do not.
func scanFile(path string, src []byte) *File {
	f := &File{Path: path, src: src}
	fset := token.NewFileSet()
	header, _ := parser.ParseFile(fset, path, src, parser.ImportsOnly|parser.ParseComments|parser.SkipObjectResolution)
	f.pkgName, f.Generated = header.Name.Name, ast.IsGenerated(header)
	for _, spec := range header.Imports {
		if imported, err := strconv.Unquote(spec.Path.Value); err == nil {
			f.imports = append(f.imports, imported)
		}
	}
	f.When = constraintOf(filepath.Base(path), header, slices.Contains(f.imports, "C"))

	var s scanner.Scanner
	s.Init(fset.AddFile(path, -1, len(src)), src, nil, scanner.ScanComments)
	for {
		switch _, tok, text := s.Scan(); tok {
		case token.EOF:
			return f
		case token.COMMENT:
			kind := directive.Classify(text)
			f.HasComments = f.HasComments || kind != directive.Prose
			f.HasDirectives = f.HasDirectives || kind == directive.Lock
		}
	}
}

// Unreadable reports whether the file does not even start like Go source.
func (f *File) Unreadable() bool {
	return f.pkgName == ""
}

// Parse returns the file's syntax tree, which is partial if there is an error.
// Different files may be parsed at once.
func (f *File) Parse(fset *token.FileSet) (*ast.File, error) {
	if f.syntax == nil {
		f.syntax, f.err = parser.ParseFile(fset, f.Path, f.src, parser.ParseComments|parser.SkipObjectResolution)
	}
	return f.syntax, f.err
}

// text returns the source of a node of the parsed file.
func (f *File) text(from, to token.Pos) string {
	return string(f.src[from-f.syntax.FileStart : to-f.syntax.FileStart])
}

// StartsLine reports whether only white space stands before pos on its line.
func (f *File) StartsLine(pos token.Pos) bool {
	before := f.src[:pos-f.syntax.FileStart]
	return len(bytes.TrimSpace(before[bytes.LastIndexByte(before, '\n')+1:])) == 0
}

var outputName = regexp.MustCompile(`^lock_(\w+_)?gen(_ext|_check)?(_test)?\.go$`)

// isOutput reports whether lockgen may replace or remove a file: one with its
// name and its header, which a licence may precede, or one with nothing to lose.
func isOutput(path string, src []byte) bool {
	if !outputName.MatchString(filepath.Base(path)) {
		return false
	}
	text := strings.TrimSpace(strings.TrimPrefix(string(src), "\ufeff"))
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == model.Header {
			return true
		}
		if strings.HasPrefix(line, "package ") {
			break
		}
	}
	return text == ""
}

package keyexpr_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/lockgen/lockgen/internal/parse/carrier"
	"github.com/lockgen/lockgen/internal/parse/directive"
	"github.com/lockgen/lockgen/internal/parse/keyexpr"
	"github.com/lockgen/lockgen/internal/parse/model"
	"github.com/lockgen/lockgen/templates"
)

// The names are short, so that a mutation often finds one.
const fixture = `package p

import (
	"context"
	"fmt"
	"time"
)

type (
	S struct {
		*R
		g string
	}
	R struct {
		I int64
		P *uint8
		L []R
		T T
		F func() string
	}
	T struct{ X int }
	N string
	D []D
)

const (
	c = "c"
	k = 2
)

func (*T) String() string       { return "" }
func (r *R) G() *R              { return r }
func h(a ...any) N              { return N(fmt.Sprint(a...)) }
func d() (int, error)           { return 0, nil }
func v[E any](e E) E            { return e }

func (s S) Do(ctx context.Context, i int, u uint16, n N, b bool, r *R, l []string, a *[2]T, m map[N]T, e any, t time.Time, w ...N) (z int, err error) {
	return
}
`

type importer map[string]*types.Package

func (i importer) Import(path string) (*types.Package, error) {
	if i[path] == nil {
		return nil, fmt.Errorf("no package %s", path)
	}
	return i[path], nil
}

// FuzzKey checks that whatever key is accepted gives a wrapper that compiles.
func FuzzKey(f *testing.F) {
	for _, seed := range accepted {
		f.Add(seed)
	}
	imports := loadImports(f)
	f.Fuzz(func(t *testing.T, key string) { compiles(t, imports, key) })
}

var accepted = []string{
	`plain`,
	`<i>:<u>:<n>:<b>:<c>:<k>:<1>:<'x'>`,
	`<s.g>:<s.I>:<r.P>:<r.G().G().I>:<r.F()>:<(*r).I>:<s.G().T>`,
	`<l[]>:<l[]>:<len(l[])>`,
	`<r.L[].L[].T>:<r.L[].I>`,
	`<a[]>:<a[i].X>:<l[k]>:<l[0][u]>:<c[i]>`,
	`<w[]>:<h(w[], i)>:<h(d())>:<v(i)>:<v[N]("x")>`,
	`<m[n]>:<m["a"].X>`,
	`<e.(string)>:<e.(*T)>:<ctx.Value(T{}).(N)>`,
	`<T{1}>:<&T{X: i}>:<T{i}.X>:<[]int{i}[]>:<T{} == r.T>`,
	`<i+1>:<-i>:<!b>:<n+"x">:<(i > 1)>:<l[0][1:]>:<N(l[0])>:<min(i, 2)>`,
	`<t.Unix()>:<t.Format(time.DateOnly)>:<time.Second>:<(*R).G(r).I>`,
	`<fmt.Sprint(i, n)>:<fmt.Sprintf("%03d%s", *r.P, &r.T)>:<t.UTC().String()>`,
}

// TestSeedsAreAccepted keeps FuzzKey's seeds from passing by being refused.
func TestSeedsAreAccepted(t *testing.T) {
	imports := loadImports(t)
	for _, key := range accepted {
		if errs := compiles(t, imports, key); len(errs) > 0 {
			t.Errorf("%s: %v", key, errs)
		}
	}
}

// TestDeepPlaceholders nests each form as deep as the size of a placeholder
// allows, which work that doubled at each level would never finish.
func TestDeepPlaceholders(t *testing.T) {
	imports := loadImports(t)
	for _, form := range []struct{ before, open, core, close, after string }{
		{"", "(", "i", ")", ""},
		{"", "v(", "i", ")", ""},
		{"", "", "i", "+i", ""},
		{"", "i/(", "i", ")", ""},
		{"", "a[", "i", "].X", ""},
		{"", "len(l[:", "i", "])", ""},
		{"", "", "r", ".G()", ".I"},
		{"len(", "", "D{}", "[]", ")"},
	} {
		nested := func(n int) string {
			return "<" + form.before + strings.Repeat(form.open, n) + form.core + strings.Repeat(form.close, n) + form.after + ">"
		}
		most := (512 - len(form.before+form.core+form.after)) / len(form.open+form.close)
		if errs := compiles(t, imports, nested(most)); len(errs) > 0 {
			t.Errorf("%s, %d deep: %v", nested(2), most, errs)
		}
		for n, want := range map[int]string{most + 1: "placeholder is longer than 512 bytes", 100_000: "directive is longer than 16384 bytes"} {
			if errs := compiles(t, imports, nested(n)); len(errs) != 1 || !strings.Contains(errs[0].Message, want) {
				t.Errorf("%s, %d deep: got %.200v, want %s", nested(2), n, errs, want)
			}
		}
	}
}

func loadImports(tb testing.TB) importer {
	pkgs, err := packages.Load(&packages.Config{Mode: packages.NeedName | packages.NeedTypes},
		"context", "fmt", "strconv", "time", "github.com/lockgen/lockgen/runtime")
	if err != nil || packages.PrintErrors(pkgs) > 0 {
		tb.Fatal("loading the imports of generated code:", err)
	}
	imports := importer{}
	for _, p := range pkgs {
		imports[p.PkgPath] = p.Types
	}
	return imports
}

// compiles returns why a key is refused, or else checks its wrapper.
func compiles(t *testing.T, imports importer, text string) []directive.Error {
	d, errs := directive.Parse(`//lock:key="` + text + `"`)
	if len(errs) > 0 {
		return errs
	}
	fset := token.NewFileSet()
	check := func(sources ...string) *types.Package {
		var files []*ast.File
		for _, src := range sources {
			file, err := parser.ParseFile(fset, "", src, parser.SkipObjectResolution)
			if err != nil {
				t.Fatalf("%v\n%s", err, src)
			}
			files = append(files, file)
		}
		pkg, err := (&types.Config{Importer: imports}).Check("p", fset, files, nil)
		if err != nil {
			t.Fatalf("%v\n%s", err, strings.Join(sources[1:], ""))
		}
		return pkg
	}
	pkg := check(fixture)
	method := pkg.Scope().Lookup("S").Type().(*types.Named).Method(0)
	scope := &keyexpr.Scope{Fset: fset, Method: method, File: pkg.Scope().Child(0)}
	key, errs := scope.Check(d)
	if len(errs) > 0 {
		return errs
	}

	w := &model.Wrapper{Type: "S", Name: "LockedS", Constructor: "NewLockedS"}
	m := &model.Method{Of: w, Name: "Do", Variadic: true}
	vars := map[*types.Var]*model.Var{}
	param := func(v *types.Var) model.Param {
		vars[v] = &model.Var{Name: v.Name(), Given: true}
		return model.Param{Var: vars[v], Type: model.Type(pkg, v.Type())}
	}
	for v := range method.Signature().Params().Variables() {
		m.Params = append(m.Params, param(v))
	}
	for v := range method.Signature().Results().Variables() {
		m.Results = append(m.Results, param(v))
	}
	ctx := m.Params[0].Var
	m.Context = model.Context{Value: ctx.Code(), Kind: carrier.Context, Param: ctx}
	m.Params[len(m.Params)-1].Type = model.Text("N")
	lock, errs := scope.Builder(vars).Lock(key)
	if len(errs) > 0 {
		return errs
	}
	m.Locks = []*model.Lock{lock}
	src, err := templates.Render(&model.File{Package: "p", Wrappers: []*model.Wrapper{w}, Methods: []*model.Method{m}})
	if err != nil {
		t.Fatal(err)
	}
	check(fixture, string(src))
	return nil
}

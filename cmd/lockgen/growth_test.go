package main

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/lockgen/lockgen/internal/lint"
	"github.com/lockgen/lockgen/internal/parse"
	"github.com/lockgen/lockgen/internal/testkit/gentest"
)

const growthHeader = `package p

import "context"

type Tx interface {
	Commit() error
	Rollback() error
}

type S struct{ w *LockedS }

func Begin() Tx { return nil }

//lock:key="k:<id>"
func (s *S) M(ctx context.Context, id int) error { return nil }
`

// repeat writes a line for 1 to n, with that number for $n and the one before for $p.
func repeat(n int, line string) string {
	var b strings.Builder
	for i := range n {
		b.WriteString(strings.NewReplacer("$n", fmt.Sprint(i+1), "$p", fmt.Sprint(i)).Replace(line) + "\n")
	}
	return b.String()
}

func holder(body string) string {
	return "//lock:key=\"k:<id>\"\nfunc (s *S) N(ctx context.Context, id int) error {\n" + body + "\nreturn nil\n}\n"
}

var growthShapes = map[string]func(n int) string{
	"doubling values": func(n int) string {
		return holder("v0 := id\n" + repeat(n, "v$n := v$p + v$p") + fmt.Sprintf("_ = s.M(ctx, v%d)", n))
	},
	"raw calls": func(n int) string { return holder(repeat(n, "_ = s.M(ctx, id)")) },
	"named literals": func(n int) string {
		return holder("f0 := func() { _ = s.M(ctx, id) }\n" + repeat(n, "f$n := func() { f$p(); f$p(); _ = s.M(ctx, id) }") + fmt.Sprintf("f%d()", n))
	},
	"derived contexts": func(n int) string {
		return holder(repeat(n, "if id > $n { ctx = context.WithoutCancel(ctx) }; _ = s.w.M(ctx, id)"))
	},
	"goroutines": func(n int) string {
		return holder(repeat(n, "c$n := make(chan [$n]int); go func() { _ = s.w.M(ctx, id); close(c$n) }(); <-c$n"))
	},
	"transactions": func(n int) string {
		return holder(repeat(n, "t$n := Begin(); _ = s.w.M(ctx, id+$n); _ = t$n.Commit()"))
	},
	"doubling helpers": func(n int) string {
		return "func (s *S) h0(ctx context.Context, id int) { _ = s.w.M(ctx, id) }\n" +
			repeat(n, "func (s *S) h$n(ctx context.Context, id int) { s.h$p(ctx, id+id); s.h$p(ctx, id+1) }")
	},
	"doubling callbacks": func(n int) string {
		return "func r0(ctx context.Context, f func(context.Context)) { t := Begin(); f(ctx); _ = t.Commit() }\n" +
			repeat(n, "func r$n(ctx context.Context, f func(context.Context)) { r$p(ctx, f); r$p(ctx, func(c context.Context) { f(c) }) }")
	},
	"implementations": func(n int) string {
		return "type I interface{ Do(context.Context) }\n" + repeat(n, "type T$n struct{ w *LockedS }\n"+
			"func (t T$n) Do(ctx context.Context) { _ = t.w.M(ctx, $n) }\nfunc use$n(i I) { i.Do(nil); use$n(T$n{}) }")
	},
	"raw values": func(n int) string {
		return "type R interface {\n//lock:key=\"r\"\nDo() error\n}\ntype raw struct{}\nfunc (raw) Do() error { return nil }\n" +
			"func p0(r R) {}\nfunc f() {\nvar v0 R = raw{}\np0(NewLockedR(v0, nil))\n" + repeat(n, "v$n := v$p; p$n(v$n)") + "}\n" +
			repeat(n, "func p$n(r R) { _ = r.Do(); p$p(r) }")
	},
	"assertions": func(n int) string {
		return "type C struct{ context.Context }\n" + holder(repeat(n, "_ = ctx.(C)"))
	},
	"shared receivers": func(n int) string {
		return "type L struct{ ctx context.Context }\n//lock:key=\"l\" ctx=l.ctx as=Do\nfunc (l *L) do() error { return nil }\n" +
			"func (l *L) h0() { _ = l.Do() }\n" + repeat(n, "func (l *L) h$n() { go l.h$p(); l.h$p() }")
	},
	"doubling embeddings": func(n int) string {
		return "type E0 struct{ *S }\n" + repeat(40, "type A$n struct{ *E$p }\ntype B$n struct{ *E$p }\ntype E$n struct{ *A$n; *B$n }") +
			repeat(n, "func f$n(e E0) { _ = e.M }")
	},
}

// TestGrowth checks that twice the source takes about twice the work. It counts
// the bytes that the checks allocate, which unlike their time does not vary.
func TestGrowth(t *testing.T) {
	dir := t.TempDir()
	if err := gentest.Module(dir); err != nil {
		t.Fatal(err)
	}
	work := func(src string) float64 {
		if err := os.WriteFile(filepath.Join(dir, "p.go"), []byte(growthHeader+src), 0o666); err != nil {
			t.Fatal(err)
		}
		result, err := parse.Packages(dir, nil, []string{"."})
		if err != nil || len(result.Diagnostics) > 0 {
			t.Fatal(err, result)
		}
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		lint.Check(result.Builds)
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	for name, shape := range growthShapes {
		if growth := work(shape(400)) / work(shape(200)); growth > 2.6 {
			t.Errorf("%s: twice the source takes %.1f times the memory", name, growth)
		}
	}
}

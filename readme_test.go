package lockgen_test

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	"golang.org/x/mod/zip"

	"github.com/lockgen/lockgen/internal/testkit/redistest"
)

const modulePath = "github.com/lockgen/lockgen"

// minimums are versions that a service can keep when it adds lockgen.
const minimums = "github.com/redis/go-redis/v9 v9.24.1\ngo.opentelemetry.io/otel v1.48.0\n"

// blocks returns the README's code blocks in one language.
func blocks(t *testing.T, language string) (found []string) {
	for _, match := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(read(t, "README.md"), -1) {
		found = append(found, match[1])
	}
	return found
}

func read(t *testing.T, name string) string {
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func write(t *testing.T, name, text string) {
	if err := os.MkdirAll(filepath.Dir(name), 0o777); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(name, []byte(text), 0o666); err != nil {
		t.Fatal(err)
	}
}

func shell(t *testing.T, dir, script string, env ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s\n%v\n%s%s", script, err, out, &stderr)
	}
	return string(out)
}

// TestInstall follows the README word for word in a new module, once for each way
// to get lockgen.
func TestInstall(t *testing.T) {
	redistest.Slow(t)
	server := redistest.Start(t)
	repo := t.TempDir()
	for name := range strings.SplitSeq(shell(t, ".", "git ls-files -z --cached --others --exclude-standard"), "\x00") {
		if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
			write(t, filepath.Join(repo, name), read(t, name))
		}
	}
	shell(t, repo, "git init -q && git add -A && git -c user.name=test -c user.email=test@example.com commit -qm test")

	// The module cache keeps a version for good, so each content gets its own.
	version := "v0.0.0-tree" + strings.TrimSpace(shell(t, repo, "git rev-parse --short=16 HEAD^{tree}"))
	var archive bytes.Buffer
	if err := zip.CreateFromDir(&archive, module.Version{Path: modulePath, Version: version}, repo); err != nil {
		t.Fatal(err)
	}
	proxy := t.TempDir()
	served := filepath.Join(proxy, modulePath, "@v", version)
	write(t, served+".zip", archive.String())
	write(t, served+".mod", read(t, "go.mod"))
	write(t, served+".info", `{"Version":"`+version+`"}`)

	env := []string{
		"LOCKGEN_URL=file://" + repo, "LOCKGEN_VERSION=" + version, "REDIS_ADDR=" + server.Addr, "GOWORK=off",
		"GOPROXY=file://" + proxy + "," + strings.TrimSpace(shell(t, ".", "go env GOPROXY")), "GONOSUMDB=" + modulePath,
		"GOFLAGS=-trimpath", // so that the two ways share most of their builds
	}
	commands := blocks(t, "sh")
	if len(commands) != 5 {
		t.Fatalf("the README has %d blocks of commands; want the demo, two installs, the run and the check", len(commands))
	}
	for way, install := range map[string]string{"git": commands[1], "zip": commands[2]} {
		t.Run(way, func(t *testing.T) {
			dir := filepath.Join(t.TempDir(), "shop")
			write(t, filepath.Join(dir, "go.mod"), "module example.com/shop\n\ngo 1.27.0\n\nrequire (\n"+minimums+")\n")
			shell(t, dir, install, env...)
			files := ""
			for _, code := range blocks(t, "go")[1:] {
				name, _, _ := strings.Cut(strings.TrimPrefix(code, "// "), "\n")
				write(t, filepath.Join(dir, name), code)
				files += code
			}
			if !strings.Contains(files, blocks(t, "go")[0]) {
				t.Error("the README's first snippet is in none of its files")
			}
			out := shell(t, dir, commands[3], env...)
			if !regexp.MustCompile(`^ok\s+example.com/shop.*\n4 <nil>\n$`).MatchString(out) {
				t.Fatalf("got:\n%s", out)
			}
			shell(t, dir, commands[4], env...)
			if got := shell(t, dir, "go list -m github.com/redis/go-redis/v9 go.opentelemetry.io/otel", env...); got != minimums {
				t.Errorf("lockgen moved a service from\n%sto\n%s", minimums, got)
			}
		})
	}
}

func manual() []string {
	pages, _ := filepath.Glob("docs/*.md")
	return append(pages, "README.md", "ARCHITECTURE.md", "CHANGELOG.md")
}

// anchors returns the fragments that lead to a page's headings.
func anchors(t *testing.T, page string) (found []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(read(t, page), -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(words, " ", "-"))
	}
	return found
}

func TestLinksLeadSomewhere(t *testing.T) {
	for _, page := range manual() {
		prose := regexp.MustCompile("(?s)```.*?```|`[^`]*`").ReplaceAllString(read(t, page), "")
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(prose, -1) {
			target := page
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(page), link[1])
			}
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchors(t, target), link[2]) {
				t.Errorf("%s: %s has no heading #%s", page, target, link[2])
			}
		}
	}
}

//go:build unix

package servicetest

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// Must fails the test if there is an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// postgresBin returns the folder of PostgreSQL's programs. Without one it skips
// the test, or fails it if LOCKGEN_REQUIRE_POSTGRES is 1.
func postgresBin(t *testing.T) string {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres") // which is not on PATH
	for _, name := range append(debian, "postgres") {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Dir(path)
		}
	}
	if os.Getenv("LOCKGEN_REQUIRE_POSTGRES") == "1" {
		t.Fatal("PostgreSQL is not installed")
	}
	t.Skip("needs PostgreSQL")
	return ""
}

// unprivileged returns whom to run PostgreSQL as, which refuses root, and gives
// that user dir. It returns nil for any other user.
func unprivileged(t *testing.T, dir string) *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	nobody, err := user.Lookup("nobody")
	Must(t, err)
	uid, _ := strconv.Atoi(nobody.Uid)
	gid, _ := strconv.Atoi(nobody.Gid)
	Must(t, os.Chmod(filepath.Dir(dir), 0o711))
	Must(t, os.Chown(dir, uid, gid))
	return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
}

// startPostgres starts an empty server on loopback, and returns its URL.
func startPostgres(t *testing.T) string {
	bin, dir := postgresBin(t), t.TempDir()
	credential := unprivileged(t, dir)
	command := func(name string, args ...string) *exec.Cmd {
		cmd := exec.Command(filepath.Join(bin, name), append(args, "-D", dir)...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: credential}
		return cmd
	}
	if out, err := command("initdb", "--username=shop", "--auth=trust", "--encoding=UTF8", "--no-sync").CombinedOutput(); err != nil {
		t.Fatalf("initdb: %v\n%s", err, out)
	}
	for {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		Must(t, err)
		Must(t, free.Close())
		host, port, _ := net.SplitHostPort(free.Addr().String())
		said, ready := serve(t, command("postgres", "-h", host, "-p", port, "-k", "", "-F"))
		if ready {
			return "postgres://shop@" + free.Addr().String() + "/postgres?sslmode=disable"
		}
		if !strings.Contains(said, "Address already in use") { // taken since it was free
			t.Fatalf("postgres did not start:\n%s", said)
		}
	}
}

// serve starts a server, and returns what it said until it was ready or exited.
func serve(t *testing.T, cmd *exec.Cmd) (said string, ready bool) {
	stderr, err := cmd.StderrPipe()
	Must(t, err)
	Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGQUIT) // it may have exited
		_ = cmd.Wait()
	})
	for lines := bufio.NewScanner(stderr); !ready && lines.Scan(); {
		said += lines.Text() + "\n"
		ready = strings.Contains(lines.Text(), "ready to accept connections")
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	return said, ready
}

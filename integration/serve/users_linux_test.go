package serve

import (
	"io/fs"
	"net"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
)

const nobody = 65534

// getAsNobody returns the body, followed by the status.
func (s *server) getAsNobody(path string) string {
	s.t.Helper()
	command := exec.Command("curl", "-qsg", "--noproxy", "*", "-w", "%{http_code}", s.url+path)
	command.Dir, command.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	output, err := command.Output()
	if err != nil {
		s.t.Fatal(err)
	}
	return string(output)
}

func TestOnlyTheStoresUsersAreAnswered(t *testing.T) {
	harness.NeedRoot(t)
	harness.NeedTools(t, "curl")
	account, err := user.LookupId(strconv.Itoa(nobody))
	if err != nil {
		harness.Lacking(t, err)
	}
	group, _ := strconv.Atoi(account.Gid)
	for _, host := range []string{"127.0.0.1", "[::1]"} {
		t.Run(host, func(t *testing.T) {
			probe, err := net.Listen("tcp", host+":0")
			if err != nil {
				t.Skip(err)
			}
			probe.Close()
			s := storeWithPage(t)
			srv := start(s, "--listen", host+":0")
			for _, c := range []struct {
				owner, group int
				mode         fs.FileMode
				status       string
			}{
				{0, 0, 0o700, "403"},
				{nobody, 0, 0o700, "200"},
				{0, group, 0o700, "403"},
				{0, group, 0o770 | fs.ModeSetgid, "200"},
				{0, 0, 0o770 | fs.ModeSetgid, "403"},
			} {
				if os.Chown(s.Dir, c.owner, c.group) != nil || os.Chmod(s.Dir, c.mode) != nil {
					t.Fatal("cannot hand the store over")
				}
				for _, path := range []string{page, "/metrics", "/views/", "/api/models/m", "/views/models/m/resolve/main/index.html"} {
					got := srv.getAsNobody(path)
					if !strings.HasSuffix(got, c.status) || c.status == "403" && !strings.Contains(got, "--token-file") {
						t.Errorf("%+v: %s gives %.300q", c, path, got)
					}
					srv.get(path).is(200)
				}
			}
			if got := start(s, "--listen", host+":0", "--allow-anyone").getAsNobody(page); !strings.HasSuffix(got, "200") {
				t.Errorf("--allow-anyone gives %q", got)
			}
		})
	}
}

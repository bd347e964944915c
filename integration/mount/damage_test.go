//go:build linux

package mount

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"tensorfs/integration/internal/harness"
)

// damagedStore holds files as "m", with a bad byte in the middle of the weights.
func damagedStore(t *testing.T, files harness.Files) *harness.Store {
	s := harness.NewStore(t)
	add(s, "m", files)
	s.DropParity()
	flipMiddleByte(t, packs(t, s.Dir)[0])
	return s
}

func openError(path string) error {
	file, err := os.Open(path)
	if err == nil {
		err = file.Close()
	}
	return err
}

func heal(t *testing.T, s *harness.Store, files harness.Files) {
	t.Helper()
	refused(t, s.Try("verify"), "m@", weightsFile)
	mentions(t, s.Run("add", files.Write(t, t.TempDir()), "m"), "healed")
	s.Run("verify")
}

func TestDamageFailsReadsAndOpensUntilHealed(t *testing.T) {
	files := model(1)
	s := damagedStore(t, files)
	s.Run("tag", "m", "twin")
	m := s.Mount()
	path := m.Path("models/m", weightsFile)
	must(t, openError(path))
	got, err := os.ReadFile(path)
	failsWith(t, "read", err, syscall.EIO)
	equal(t, "the bytes before the error", hash(got), hash(files[weightsFile][:len(got)]))
	mentions(t, m.Log(), "read failed", "models/m/"+weightsFile, "damaged")
	failsWith(t, "a later open", openError(path), syscall.EIO)
	failsWith(t, "an open by another name", openError(m.Path("models/twin", weightsFile)), syscall.EIO)
	equal(t, "a sound file", string(read(t, m.Path("models/m/config.json"))), string(files["config.json"]))
	_, err = os.ReadFile(m.Path("tvm/m/params_shard_0.bin"))
	failsWith(t, "read of a view", err, syscall.EIO)

	heal(t, s, files)
	files.Check(t, m.Path("models/m"))
	files.Check(t, m.Path("models/twin"))
	read(t, m.Path("tvm/m/params_shard_0.bin"))
}

func TestDamageStopsAMappedRead(t *testing.T) {
	files := model(1)
	m := damagedStore(t, files).Mount()
	h := hold(t, mapped, m.Path("models/m", weightsFile), nil)
	h.want = "" // it dies without an answer
	h.check()
	mentions(t, m.Log(), "read failed")
}

func TestLostPackIsAnErrorNotAnAbsence(t *testing.T) {
	s, files := harness.NewStore(t), model(1)
	add(s, "m", files)
	must(t, os.Remove(packs(t, s.Dir)[0]))
	m := s.Mount()
	equal(t, "models", listing(t, m.Path("models")), "m")
	_, err := os.ReadDir(m.Path("models/m"))
	failsWith(t, "list", err, syscall.EIO)
	failsWith(t, "open", openError(m.Path("models/m", weightsFile)), syscall.EIO)
	mentions(t, m.Log(), "missing")
	add(s, "m", files)
	files.Check(t, m.Path("models/m"))
}

func TestVerifyOnOpen(t *testing.T) {
	files := model(1)
	s := damagedStore(t, files)
	m := s.Mount("--verify-on-open")
	path := m.Path("models/m", weightsFile)
	failsWith(t, "the first open", openError(path), syscall.EIO)
	failsWith(t, "the first open of a view", openError(m.Path("tvm/m/params_shard_0.bin")), syscall.EIO)
	mentions(t, m.Log(), "open failed", weightsFile, "damaged")
	heal(t, s, files)
	files.Check(t, m.Path("models/m"))

	var inspected struct{ Tensors []struct{ ID string } }
	s.JSON(&inspected, "inspect", "m")
	for _, sound := range []string{"objects/" + inspected.Tensors[0].ID, "objects/" + hash(files[weightsFile]), "tvm/m/ndarray-cache.json"} {
		failsWith(t, sound, openError(m.Path(sound)), nil)
	}

	s.Run("warm", "m")
	files.Check(t, m.Path("models/m"))
	flipMiddleByte(t, s.Dir+"/warm/"+hash(files[weightsFile]))
	files.Check(t, m.Path("models/m"))
}

func TestParityCorrectsAReadAndIsLogged(t *testing.T) {
	s, files := harness.NewStore(t), harness.Files{weightsFile: harness.Safetensors(map[string][]byte{"w": harness.Weights(1, 3<<20)})}
	add(s, "m", files)
	flipMiddleByte(t, packs(t, s.Dir)[0])
	m := s.Mount()
	files.Check(t, m.Path("models/m"))
	if !strings.Contains(m.Log(), "verify --repair") {
		t.Errorf("the mount has logged %q", m.Log())
	}
	if result := s.Try("verify"); result.Code != 1 || !strings.Contains(result.Stdout, "--repair") {
		t.Errorf("verify: %+v", result)
	}
	s.Run("verify", "--repair")
	s.Run("verify")
}

package main

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"os"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"tensorfs/store"
)

func TestMain(m *testing.M) { testscript.Main(m, map[string]func(){"tensorfs": main}) }

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("XDG_DATA_HOME", env.WorkDir+"/data")
			env.Setenv("XDG_STATE_HOME", env.WorkDir+"/state")
			env.Setenv("SYSTEMD_OFFLINE", "1") // so that no script installs a service
			env.Setenv("ESC", "\x1b")
			return nil
		},
		Condition: func(string) (bool, error) { return os.Getenv("CI") != "" || leavesNoDoubt(t), nil },
		Cmds:      map[string]func(*testscript.TestScript, bool, []string){"weights": weights, "noise": noise, "exits": exits},
	})
}

// leavesNoDoubt is the condition [proofs]: the temporary directory is on a disk, and shows its writers.
func leavesNoDoubt(t *testing.T) bool {
	s, err := store.Open(t.TempDir())
	if err != nil {
		return false
	}
	defer s.Close()
	probe := t.TempDir() + "/probe"
	if err := os.WriteFile(probe, nil, 0o600); err != nil {
		return false
	}
	_, err = s.Move(t.Context(), probe, store.AddOptions{})
	return !errors.Is(err, store.ErrNotProved)
}

// weights FILE X Y saves the tensor w = [X, Y] as safetensors.
func weights(ts *testscript.TestScript, _ bool, args []string) {
	const header = `{"w":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}}`
	file := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	for _, arg := range args[1:] {
		value, err := strconv.ParseFloat(arg, 32)
		ts.Check(err)
		file = binary.LittleEndian.AppendUint32(file, math.Float32bits(float32(value)))
	}
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), file, 0o644))
}

// noise FILE SIZE saves bytes that do not compress.
func noise(ts *testscript.TestScript, _ bool, args []string) {
	size, err := strconv.Atoi(args[1])
	ts.Check(err)
	data := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(data)
	ts.Check(os.WriteFile(ts.MkAbs(args[0]), data, 0o644))
}

// exits CODE ARG... runs tensorfs, which must fail with that code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	if err := ts.Exec("tensorfs", args[1:]...); err == nil || err.Error() != "exit status "+args[0] {
		ts.Fatalf("want exit status %s, got %v", args[0], err)
	}
}

package store_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/testutil/testenv"
)

// listAndMeasure returns the names that Models and Usage each give, and what was logged.
func listAndMeasure(t *testing.T, dir string) (listed, measured []string, log string) {
	var logged bytes.Buffer
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
	s := Must(store.Open(dir))
	defer s.Close()
	for model, err := range s.Models("") {
		Check(t, err)
		listed = append(listed, model.Name)
	}
	usage, err := s.Usage(t.Context())
	Check(t, err)
	for _, model := range usage.Models {
		measured = append(measured, model.Name)
	}
	return listed, measured, logged.String()
}

func TestListingsOutlastDamageToTheIndex(t *testing.T) {
	s := OpenStore(t)
	for i := range 24 { // more than a listing reads at first, and than a page holds
		Add(t, s, fmt.Sprintf("m%02d", i), Text(fmt.Sprint(i)))
	}
	names, path := Names(s), filepath.Join(s.Dir(), "index.db")
	sound := Must(os.ReadFile(path))
	random, warnings, flips := rand.New(rand.NewPCG(1, 1)), 0, 1
	if testenv.Soak() {
		flips = 100
	}
	// Every page: a listing needs few of them, and which those are differs from run to run.
	for page := 0; page < len(sound); page += 4096 {
		for i := range 1 + flips {
			hurt := bytes.Clone(sound)
			if i == 0 {
				clear(hurt[page : page+4096])
			} else {
				hurt[page+random.IntN(16<<random.IntN(9))] ^= 1 << random.IntN(8)
			}
			Check(t, os.WriteFile(path, hurt, 0o600))
			listed, measured, log := listAndMeasure(t, s.Dir())
			if !slices.Equal(listed, names) || !slices.Equal(measured, names) || log != "" && !strings.Contains(log, "tensorfs reindex") {
				t.Fatalf("injury %d to the page at %d: listed %v, measured %v, logged %q", i, page, listed, measured, log)
			}
			warnings += strings.Count(log, "\n")
		}
	}
	if warnings == 0 {
		t.Error("no injury was noticed")
	}
}

func TestListingsOutlastARecordThatTheIndexLacks(t *testing.T) {
	for _, index := range []string{"behind", "missing"} {
		s := OpenStore(t)
		path := filepath.Join(s.Dir(), "index.db")
		Add(t, s, "a", Text("a"))
		behind := Must(os.ReadFile(path))
		Add(t, s, "b", Text("b"))
		Add(t, s, "c", Text("c"))
		Check(t, os.WriteFile(filepath.Join(s.Dir(), "journal/000000000002"), make([]byte, 4096), 0o600))
		if Check(t, os.WriteFile(path, behind, 0o600)); index == "missing" {
			Check(t, os.Remove(path))
		}
		listed, measured, log := listAndMeasure(t, s.Dir())
		if want := []string{"a", "c"}; !slices.Equal(listed, want) || !slices.Equal(measured, want) || !strings.Contains(log, "tensorfs reindex") {
			t.Errorf("index %s: listed %v, measured %v, logged %q", index, listed, measured, log)
		}
	}
}

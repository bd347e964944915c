package derive_test

import (
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/maintain/derive"
	"tensorfs/store/internal/storage/batch"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
)

var weights = modeltest.Matrix("w", 1, 128, 512)

func repoOf(t *testing.T, s *store.Store) *repo.Repo {
	r := Must(repo.Open(s.Dir(), nil))
	t.Cleanup(r.Close)
	Must(r.Refresh())
	return r
}

// committedRound has written a new copy of the model q8, which the index does not name yet.
func committedRound(t *testing.T, s *store.Store) *derive.Round {
	r, copies := repoOf(t, s), new(derive.Copies)
	live := r.NewWalk()
	live.OnLayout = copies.Note
	Check(t, live.Visit(object.LayoutKey(Must(s.Resolve("q8")).Layout), object.LayoutKey(Must(s.Resolve("source")).Layout)))
	round, b := &derive.Round{Repo: r, Live: live, Budget: 1 << 30}, Must(batch.Begin(r))
	defer b.Close()
	Check(t, round.Write(t.Context(), b, copies))
	Check(t, b.CommitPacks())
	return round
}

func TestACopyThatBecameABaseMeanwhileStays(t *testing.T) {
	for _, meanwhile := range []bool{false, true} {
		s, all := OpenStore(t), modeltest.Copies(weights)
		Add(t, s, "q8", all["q8"])
		Add(t, s, "source", all["source"])
		round, want := committedRound(t, s), 1
		tuned := modeltest.Copies(weights.Stepped(1))["q8"]
		if meanwhile {
			Must(s.Add(t.Context(), tuned.Write(t), store.AddOptions{Name: "tuned", Base: "q8"}))
			want = 0
		}
		Must(round.Repo.Refresh())
		if adopted := Must(round.Adopt()); adopted != want {
			t.Errorf("with an add meanwhile (%t), %d copies were adopted", meanwhile, adopted)
		}
		WantSound(t, s)
		WantFiles(t, s, "q8", all["q8"])
	}
}

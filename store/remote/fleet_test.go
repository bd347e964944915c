package remote_test

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"tensorfs/store"
	"tensorfs/store/internal/remote/wire"
	. "tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
	"tensorfs/store/internal/testutil/testenv"
)

var (
	errHiccup = errors.New("a hiccup")
	// errKilled is one that is not retried.
	errKilled = fmt.Errorf("killed: %w", fs.ErrPermission)
)

// fleet is four stores that share a remote. Each request takes a seeded while
// in fake time, which interleaves their commands request by request.
type fleet struct {
	t  *testing.T
	at bucket

	mu       sync.Mutex
	contents map[store.ID]Files
	// pushed has when the last successful push by name of each NAME@ID began,
	// and removed when the last removal of each name ended.
	pushed, removed map[string]time.Time
	tally           map[string]int
	// Each store has a folder of the same path. states has the files of each of
	// their versions, and backedUp the time of each one's last that was pushed.
	states   map[store.ID]Files
	backedUp map[string]time.Time
}

func TestFourStoresPushPullRemoveAndCollect(t *testing.T) {
	seeds, steps := 2, 24
	if testenv.Longest() {
		seeds, steps = 40, 50
	}
	for seed, stride := 0, testenv.Strides(); seed < seeds; seed += stride() {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			inFakeTime(t, func(t *testing.T) { runFleet(t, uint64(seed), steps) })
		})
	}
}

func runFleet(t *testing.T, seed uint64, steps int) {
	f := &fleet{
		t: t, at: bucket{remotetest.New(8), t}, contents: map[store.ID]Files{},
		pushed: map[string]time.Time{}, removed: map[string]time.Time{}, tally: map[string]int{},
		states: map[store.ID]Files{}, backedUp: map[string]time.Time{},
	}
	check(t, f.at.Write(t.Context(), wire.FormatFile, wire.Format(wire.LatestFormat)))
	var running sync.WaitGroup
	for i := range uint64(4) {
		m, random := newMachine(t), rand.New(rand.NewPCG(seed, i))
		folder := m.adopt(fmt.Sprint("f", i), "/runs", smallFiles(2))
		running.Go(func() {
			for round := range steps {
				// Commands start close together, so that they overlap.
				time.Sleep(time.Until(time.Now().Truncate(grace / 4).Add(grace / 4)))
				time.Sleep(time.Duration(random.Int64N(int64(20 * time.Second))))
				if f.step(folder, random, round); t.Failed() {
					return
				}
			}
		})
	}
	running.Wait()
	if t.Failed() {
		return
	}
	t.Log(f.tally)
	for _, event := range []string{"push", "pull", "rm", "gc", "backup", "killed", "hiccup", "stall", "delete packs/", "write bundles/"} {
		if f.tally[event] == 0 {
			t.Errorf("this run has had no %q", event)
		}
	}
	time.Sleep(grace) // for what killed pushes have left
	must(newMachine(t).PruneRemoteFolders(t.Context(), f.at, "@folder", 1, store.RemoveOptions{}))
	if f.at.gc().Unnamed > 0 {
		must(newMachine(t).RemoveRemoteItems(t.Context(), f.at, "@unnamed", store.RemoveOptions{}))
	}
	f.at.collect()
	f.checkTheEnd()
}

func (f *fleet) count(event string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.tally[event]++
}

// someModel draws from few tensors and their fine-tunes, so that models share chunks and bases.
func someModel(random *rand.Rand) Files {
	const elements = 1 << 15
	family := random.Uint64N(4)
	return model(Weights("tuned", family, elements).Tuned(random.Uint64N(4)), Weights("common", 4+random.Uint64N(8), elements))
}

func (f *fleet) step(folder *adopted, random *rand.Rand, round int) {
	m := folder.machine
	at, name, start := f.at.through(f.newGate(random.Uint64())), fmt.Sprint("m", random.IntN(8)), time.Now()
	var verb string
	var result store.Transferred
	var err error
	switch choice := random.IntN(13); {
	case choice < 3 || round == 0:
		verb, err = "push", f.addAndPush(m, at, name, someModel(random))
	case choice < 4:
		verb = "push"
		result, err = m.Push(f.t.Context(), at, store.TransferOptions{NoFolders: true})
	case choice < 6:
		verb = "pull"
		result, err = m.tryPull(at)
		f.wantContents(m)
	case choice < 8:
		verb, err = "rm", f.remove(m, at, name)
	case choice >= 12:
		verb, err = "rm", f.shed(folder, at)
	case choice >= 10:
		verb, err = "backup", f.changeAndBackUp(folder, at, random)
	default:
		verb = "gc"
		_, err = at.tryGC(f.t.Context())
	}
	// What was removed a grace period ago may be gone under a command that has stalled since.
	isOvertaken := time.Since(start) >= grace && (verb == "gc" || verb == "pull")
	for _, problem := range result.Problems {
		if name, _, _ := strings.Cut(problem, " "); !isOvertaken || f.removedAt(name).Before(start) {
			f.t.Errorf("%s: %s", verb, problem)
		}
	}
	switch {
	case err == nil:
		f.count(verb)
	case errors.Is(err, errKilled):
		f.count("killed")
	case errors.Is(err, errHiccup), isOvertaken && errors.Is(err, store.ErrDamaged):
		f.count("failed")
	default:
		f.t.Errorf("%s: %v", verb, err)
	}
	if verb == "gc" {
		f.wantContents(f.restoredWithFolders())
	}
}

// changeAndBackUp rotates a checkpoint whose weights the models have too.
func (f *fleet) changeAndBackUp(folder *adopted, at bucket, random *rand.Rand) error {
	v := folder.commit(Files{"last.npy": Weights("common", 4+random.Uint64N(8), 1<<15).Data, "log": fmt.Append(nil, random.Int())})
	f.mu.Lock()
	f.states[v.Layout] = maps.Clone(folder.files)
	f.mu.Unlock()
	result, err := folder.tryPush(at, "@folder/runs")
	if err != nil {
		return err
	}
	folder.complete(result, nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.backedUp[folder.id] = v.Time
	return nil
}

func (f *fleet) shed(folder *adopted, at bucket) error {
	_, err := folder.PruneRemoteFolders(f.t.Context(), at, folder.ref(), 1, store.RemoveOptions{})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	return err
}

// restoredWithFolders fails the test unless each folder is whole, and no older than its last backup.
func (f *fleet) restoredWithFolders() machine {
	f.mu.Lock()
	at, backedUp, states := f.at.Copy(), maps.Clone(f.backedUp), maps.Clone(f.states)
	f.mu.Unlock()
	m := restored(f.t, at)
	m.complete(m.Pull(f.t.Context(), at, store.TransferOptions{Names: []string{"@folder"}, AllVersions: true}))
	for id, last := range backedUp {
		if got := m.folder(id); got == nil || got.Versions[0].Time.Before(last) || !sameFiles(m.filesOf(id), states[got.Versions[0].Layout]) {
			f.t.Errorf("the folder %s was pushed, and cannot be restored", id)
		}
	}
	return m
}

func (f *fleet) addAndPush(m machine, at bucket, name string, files Files) error {
	id, start := m.add(name, files), time.Now()
	f.mu.Lock()
	f.contents[id] = files
	f.mu.Unlock()
	result, err := m.tryPush(at, name)
	if err != nil {
		return err
	}
	m.complete(result, nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.pushed[name+"@"+id.Short()] = start
	return nil
}

func (f *fleet) remove(m machine, at bucket, name string) error {
	_, err := m.RemoveRemote(f.t.Context(), at, name, store.RemoveOptions{})
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.removed[name] = time.Now()
	return err
}

func (f *fleet) removedAt(name string) time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.removed[name]
}

// newGate delays and fails the requests of one command, and may kill it. A request that fails may still have been done.
func (f *fleet) newGate(seed uint64) remotetest.Gate {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	changesToLive := random.IntN(16)
	if changesToLive > 5 {
		changesToLive = 1 << 30
	}
	return func(verb, name string, do func() error) error {
		isChange := verb == remotetest.Write || verb == remotetest.Delete
		mu.Lock()
		wasKilled := changesToLive < 0
		if isChange {
			changesToLive--
		}
		isKilled, fails, isDone := changesToLive < 0, random.IntN(12) == 0, random.IntN(2) == 0
		delay := time.Duration(random.Int64N(int64(time.Second)))
		stalls := verb != remotetest.List && strings.HasPrefix(name, wire.Packs) && random.IntN(60) == 0
		mu.Unlock()
		if wasKilled {
			return errKilled
		}
		if stalls {
			f.count("stall")
			delay += 2 * grace
		}
		time.Sleep(delay)
		var err error
		if isDone || !isKilled && !fails {
			if err = do(); isChange {
				f.checkChange(verb, name)
			}
		}
		if isKilled {
			return errKilled
		}
		if fails {
			f.count("hiccup")
			return errHiccup
		}
		return err
	}
}

// checkChange reads all that the remote lists, after each change that could break a name.
func (f *fleet) checkChange(verb, name string) {
	folder := name[:strings.Index(name, "/")+1]
	f.count(verb + " " + folder)
	if verb == remotetest.Write && folder != wire.Records || verb == remotetest.Delete && folder == wire.Records {
		return
	}
	if damage := f.at.unfinishedPushesAside(); len(damage) > 0 {
		f.t.Errorf("after %s %s: %+v", verb, name, damage)
	}
}

func (f *fleet) wantContents(m machine) {
	for _, ref := range strings.Fields(m.histories()) {
		got, err := m.read(ref)
		if err != nil || !maps.EqualFunc(got, f.contentsOf(m.current(ref)), bytes.Equal) {
			f.t.Errorf("%s differs (%v)", ref, err)
		}
	}
}

func (f *fleet) contentsOf(id store.ID) Files {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.contents[id]
}

func (f *fleet) checkTheEnd() {
	all := f.restoredWithFolders()
	f.wantContents(all)
	refs := strings.Fields(all.histories())
	for ref, start := range f.pushed {
		if name, _, _ := strings.Cut(ref, "@"); f.removed[name].Before(start) && !slices.Contains(refs, ref) {
			f.t.Errorf("%s was pushed, and is gone", ref)
		}
	}
	fresh := newBucket(f.t)
	all.push(fresh, "", "@folder")
	size, freshSize := f.at.size(""), fresh.size("")
	f.t.Logf("%d versions take %d bytes, and %d in a fresh push", len(refs), size, freshSize)
	if size > freshSize*115/100 {
		f.t.Error("that is over 15% more")
	}
}

package backup_test

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/zeebo/blake3"

	"tensorfs/store"
	"tensorfs/store/internal/backup/ledger"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/local"
	"tensorfs/store/internal/backup/recovery"
	"tensorfs/store/internal/backup/upkeep"
	"tensorfs/store/internal/format"
	"tensorfs/store/internal/model/names"
	"tensorfs/store/internal/storage/object"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/storage/repo"
	"tensorfs/store/internal/sys/disk"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/modeltest"
	"tensorfs/store/internal/testutil/remotetest"
	"tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/internal/userfiles/volume"
)

var noError, wantError = faulttest.NoError, storetest.WantError

const weightsFile = "model.safetensors"

// weights are just large enough for their pack to be evicted.
func weights(seed uint64) (data []byte) {
	for i := range uint64(14) {
		data = append(data, faulttest.Weights(100*seed+i)...)
	}
	return data
}

// modelOf gives the tensors a name, so that models share no header by chance.
func modelOf(name string, tensors ...[]byte) faulttest.Files {
	var all []modeltest.Tensor
	for i, data := range tensors {
		all = append(all, modeltest.Tensor{Name: fmt.Sprint(name, i), DType: format.BFloat16, Shape: []int64{int64(len(data) / 2)}, Data: data})
	}
	return faulttest.Files{"config.json": fmt.Appendf(nil, `{"model_type":%q}`, name), weightsFile: modeltest.Safetensors(all...)}
}

// trees take the place of faulttest's. "tuned" is a delta against "base", and "half" shares one tensor with it.
var trees = map[string]faulttest.Files{
	"base":  modelOf("base", weights(1), weights(2)),
	"tuned": modelOf("tuned", faulttest.Tuned(1, weights(1)), weights(2)),
	"half":  modelOf("half", weights(2)),
	"one":   modelOf("one", weights(3)),
	"two":   modelOf("two", weights(4)),
	"three": modelOf("three", weights(5)),
	"small": modelOf("small", faulttest.Weights(1)),
}

// world is a store and the place of its backup.
type world struct {
	faulttest.World
	site *site
	url  string
}

func newWorld(t testing.TB, script ...string) world {
	t.Helper()
	w := world{World: faulttest.NewWorld(t)}.at(remotetest.New(1000))
	t.Cleanup(w.discard)
	w.run(script...)
	return w
}

// newWorldOnDisk has its backup in a directory, which it returns.
func newWorldOnDisk(t testing.TB, script ...string) (w world, dir string) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "nas")
	w = world{World: faulttest.NewWorld(t), url: "file://" + dir}
	w.run(script...)
	return w, dir
}

func (w world) at(bucket remotetest.Bucket) world {
	w.site = newSite(bucket)
	w.url = w.site.url()
	return w
}

func (w world) discard() {
	sites.Delete(w.site.name)
	noError(w.T, os.RemoveAll(filepath.Dir(w.Dir)))
}

// elsewhere returns a store that does not exist yet, with the same place for its backup.
func (w world) elsewhere() world {
	w.Dir = filepath.Join(w.T.TempDir(), "store")
	return w
}

// twin returns copies of the store and its backup that belong together as those do.
func (w world) twin() world {
	twin := w.elsewhere().at(w.site.Copy())
	w.CopyTo(twin.Dir)
	return twin.succeed(w)
}

// afterCut is twin for what a power cut has left.
func (w world) afterCut(image faulttest.Image, bucket remotetest.Bucket) world {
	twin := w.elsewhere().at(bucket.Copy())
	image.Restore(twin.World)
	return twin.succeed(w)
}

// succeed gives a copy of a store the claims of its original, and leads it to its own site.
func (w world) succeed(original world) world {
	ours, err := volume.Identity(w.Dir)
	if err != nil {
		return w // there is no store
	}
	theirs := storetest.Must(volume.Identity(original.Dir))
	for _, name := range w.objects("claims/") {
		if strings.HasSuffix(name, theirs) {
			text := w.get(name)
			w.lose(name)
			noError(w.T, w.site.Write(w.T.Context(), link.Top+strings.Replace(name, theirs, ours, 1), text))
		}
	}
	if settings, err := link.ReadSettings(w.Disk()); err == nil {
		settings.URL, settings.Claim.Store = w.url, strings.Replace(settings.Claim.Store, theirs, ours, 1)
		noError(w.T, os.WriteFile(w.Path(link.SettingsFile), storetest.Must(json.Marshal(settings)), 0o600))
	}
	return w
}

// try runs one of faulttest's commands, or: set, which gives the store its backup; backup; evict, which sets a limit of one
// byte and backs up; read NAME; fetch; pin NAME; stop; takeover; recover; mend, which repairs the backup; wipe, which removes
// the store; and wait DURATION, which makes all in the backup older.
func (w world) try(hook disk.Hook, command string) error {
	words, ctx := strings.Fields(command), w.T.Context()
	backUp := func(r *repo.Repo) error { return errorOf(upkeep.Update(ctx, r, upkeep.Options{})) }
	var steps []func(*repo.Repo) error
	switch words[0] {
	case "set", "takeover":
		steps = append(steps, func(r *repo.Repo) error {
			return upkeep.SetUp(ctx, r, upkeep.Target{URL: w.url, TakeOver: words[0] == "takeover"})
		}, backUp)
	case "backup":
		steps = append(steps, backUp)
	case "evict":
		steps = append(steps, func(r *repo.Repo) error { return upkeep.SetLimit(r, 1) }, backUp)
	case "read":
		steps = append(steps, func(r *repo.Repo) error {
			version, err := names.Local(r).Resolve(words[1])
			if err != nil {
				return err
			}
			_, err = faulttest.LabelOf(w.T, r, version.Layout)
			for r.IsFetching() { // the end of a command would wait only so long
				time.Sleep(time.Millisecond)
			}
			return err
		})
	case "fetch":
		steps = append(steps, func(r *repo.Repo) error { return errorOf(upkeep.BringAll(ctx, r, nil)) })
	case "pin":
		steps = append(steps, func(r *repo.Repo) error { return errorOf(upkeep.Pin(ctx, r, words[1], nil)) })
	case "stop":
		steps = append(steps, func(r *repo.Repo) error { return errorOf(upkeep.Stop(ctx, r, nil)) })
	case "mend":
		steps = append(steps, func(r *repo.Repo) error {
			result, err := upkeep.Verify(ctx, r, upkeep.VerifyOptions{Repair: true})
			return cmp.Or(err, errorOfAll(result.Damage))
		})
	case "recover":
		result, err := recovery.Recover(ctx, w.Dir, w.url, recovery.Options{}, hook)
		return cmp.Or(err, errorOfAll(result.Problems))
	case "wipe":
		return os.RemoveAll(w.Dir)
	case "wait":
		w.age(storetest.Must(time.ParseDuration(words[1])))
		return nil
	default:
		return w.Try(hook, command)
	}
	return w.With(hook, func(r *repo.Repo) error {
		for _, step := range steps {
			if err := step(r); err != nil {
				return err
			}
		}
		return nil
	})
}

func errorOf[T any](_ T, err error) error { return err }

var errProblems = errors.New("it reports problems")

func errorOfAll(problems []string) error {
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%w: %q", errProblems, problems)
}

func (w world) run(script ...string) {
	w.T.Helper()
	for _, command := range script {
		if err := w.try(nil, command); err != nil {
			w.T.Fatalf("%s: %v", command, err)
		}
	}
}

// fails expects a command to fail with all of phrases.
func (w world) fails(command string, phrases ...string) {
	w.T.Helper()
	wantError(w.T, w.try(nil, command), phrases...)
}

// open returns the store as a new process would see it.
func (w world) open() *store.Store {
	s := storetest.Must(store.Open(w.Dir))
	w.T.Cleanup(func() { noError(w.T, s.Close()) })
	return s
}

func (w world) status(ask bool) (status upkeep.Status, err error) {
	err = w.With(nil, func(r *repo.Repo) (err error) {
		status, err = upkeep.StatusOf(w.T.Context(), r, ask)
		return err
	})
	return status, err
}

func (w world) evicted() (packs []pack.Name) {
	w.T.Helper()
	noError(w.T, w.With(nil, func(r *repo.Repo) (err error) {
		packs, err = local.Evicted(r)
		return err
	}))
	return packs
}

// packOf returns the pack with the first tensor of a tree.
func (w world) packOf(label string) (name pack.Name) {
	w.T.Helper()
	file := trees[label][weightsFile]
	start := 8 + binary.LittleEndian.Uint64(file)
	return w.Find(object.KeyOf(object.KindChunk, file[start:][:len(weights(1))])).Pack
}

// wantEvicted expects the packs of just these trees to be.
func (w world) wantEvicted(labels ...string) {
	w.T.Helper()
	got := w.evicted()
	if len(got) != len(labels) || slices.ContainsFunc(labels, func(label string) bool { return !slices.Contains(got, w.packOf(label)) }) {
		w.T.Fatalf("the evicted packs are %v, and should be those of %q", got, labels)
	}
}

// recovers expects a store that is made from the backup to have one of the allowed contents.
func (w world) recovers(when string, allowed ...string) {
	w.T.Helper()
	other := w.elsewhere()
	// A state that went wrong on its way is a problem until the next round.
	if err := other.try(nil, "recover"); err != nil && !errors.Is(err, errProblems) {
		w.T.Fatalf("%s: recover: %v", when, err)
	}
	other.Expect(when+"; then a recovery", allowed...)
	noError(w.T, os.RemoveAll(other.Dir))
}

// isSound expects the backup to be current and without damage.
func (w world) isSound(when, contents string) {
	w.T.Helper()
	if status, err := w.status(true); err != nil || !status.Current || !status.Healthy || status.Problem != "" {
		w.T.Fatalf("%s: the status is %+v (error: %v)", when, status, err)
	}
	if damage := w.backupDamage(upkeep.VerifyOptions{}).Damage; len(damage) > 0 {
		w.T.Fatalf("%s: the backup has the damage %q", when, damage)
	}
	w.recovers(when, contents)
}

func (w world) backupDamage(options upkeep.VerifyOptions) (result upkeep.Verified) {
	w.T.Helper()
	noError(w.T, w.With(nil, func(r *repo.Repo) (err error) {
		result, err = upkeep.Verify(w.T.Context(), r, options)
		return err
	}))
	return result
}

// objects lists those in the backup, in order.
func (w world) objects(prefix string) (names []string) {
	for _, name := range slices.Sorted(maps.Keys(storetest.Must(w.site.List(w.T.Context(), link.Top+prefix)))) {
		names = append(names, strings.TrimPrefix(name, link.Top))
	}
	return names
}

func (w world) has(object string) bool { return len(w.objects(object)) > 0 }

func (w world) get(object string) []byte {
	return storetest.Must(w.site.Get(w.T.Context(), link.Top+object))
}

func (w world) lose(object string) { noError(w.T, w.site.Delete(w.T.Context(), link.Top+object)) }

// spoil damages an object in the backup.
func (w world) spoil(object string, m mishap) {
	w.site.Replace(link.Top+object, m.spoil(w.get(object)))
}

// spoilHere damages a file of the store.
func (w world) spoilHere(file string, m mishap) {
	noError(w.T, os.WriteFile(w.Path(file), m.spoil(storetest.Must(os.ReadFile(w.Path(file)))), 0o600))
}

func (w world) age(by time.Duration) {
	w.site.Age(by)
	for _, name := range w.objects("states/") {
		var s ledger.State
		text, _, _ := strings.Cut(string(w.get(name)), "\n")
		noError(w.T, json.Unmarshal([]byte(text), &s))
		s.Time = s.Time.Add(-by)
		for name, freed := range s.Freed {
			s.Freed[name] = freed.Add(-by)
		}
		aged := storetest.Must(json.Marshal(s))
		w.site.Replace(link.Top+name, fmt.Appendf(aged, "\n%x\n", blake3.Sum256(aged)))
	}
}

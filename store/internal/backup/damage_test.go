package backup_test

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	"tensorfs/store/internal/backup/link"
	"tensorfs/store/internal/backup/upkeep"
	"tensorfs/store/internal/storage/pack"
	"tensorfs/store/internal/testutil/faulttest"
	"tensorfs/store/internal/testutil/storetest"
)

// injuries are what parity cannot cure. An evicted pack has only its outline to lose.
var injuries = []struct {
	name      string
	isEvicted bool
	inflict   func(world, pack.Name)
}{
	{"damaged pack", false, func(w world, name pack.Name) { w.spoilHere(name.Path(), garbled) }},
	{"pack cut short", false, func(w world, name pack.Name) { noError(w.T, os.Truncate(w.Path(name.Path()), 70_000)) }},
	{"missing pack", false, func(w world, name pack.Name) { w.Remove(name.Path()) }},
	{"missing pack and parity", false, func(w world, name pack.Name) { w.Remove(name.Path(), name.ParityPath()) }},
	{"damaged outline", true, func(w world, name pack.Name) { w.spoilHere(name.OutlinePath(), garbled) }},
	{"wrong byte in an outline", true, func(w world, name pack.Name) { w.spoilHere(name.OutlinePath(), nicked) }},
	{"wrong end of an outline", true, func(w world, name pack.Name) {
		size := storetest.Must(w.Disk().SizeOf(name.OutlinePath()))
		faulttest.Injury{File: name.OutlinePath(), Offset: int(size) - 1, Mask: 1}.Inflict(w.World)
	}},
	{"missing outline", true, func(w world, name pack.Name) { w.Remove(name.OutlinePath()) }},
}

// eachInjury hurts the pack of a in a store that also has b.
func eachInjury(t *testing.T, test func(w world)) {
	for _, injury := range injuries {
		t.Run(injury.name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "add one a", "add small b", "set")
			if injury.isEvicted {
				w.run("evict")
				noError(t, w.open().SetMaxLocal(0))
			}
			injury.inflict(w, w.packOf("one"))
			if damage, err := w.Verify(); len(damage) == 0 {
				t.Fatalf("verify finds nothing (error: %v)", err)
			}
			test(w)
		})
	}
}

func TestAReadCuresWhatParityCannot(t *testing.T) {
	eachInjury(t, func(w world) {
		w.run("read a")
		w.site.goAway()
		w.Expect("after a read", "a=one b=small")
	})
}

func TestRepairCuresWhatParityCannot(t *testing.T) {
	eachInjury(t, func(w world) {
		w.run("repair")
		w.site.goAway()
		w.Expect("after a repair", "a=one b=small")
	})
}

func TestWhatTheStoreHasLostIsNeverFreedAtTheBackup(t *testing.T) {
	for _, before := range []string{"tag b c, rm c", "reindex", "reindex, gc"} {
		t.Run(before, func(t *testing.T) {
			eachInjury(t, func(w world) {
				// These may fail, or report the damage.
				for command := range strings.SplitSeq(before+", backup, wait 200h, backup, wait 200h, backup", ", ") {
					_ = w.try(nil, command)
				}
				w.recovers("two weeks later", "a=one b=small")
				w.run("repair", "backup")
				w.isSound("after a repair", "a=one b=small")
				w.site.goAway()
				w.Expect("after a repair", "a=one b=small")
			})
		})
	}
}

func TestADamagedPackNeverReplacesTheBackupsCopy(t *testing.T) {
	for which, forget := range map[string]func(world){
		"that counts":            func(world) {},
		"whose state is damaged": func(w world) { w.spoil(w.objects("states/")[0], nicked) },
		"whose outline is lost":  func(w world) { w.lose(w.packOf("base").OutlinePath()) },
	} {
		for what, inflict := range map[string]func(world, pack.Name){
			"with sound parity": func(w world, name pack.Name) { w.spoilHere(name.Path(), garbled) },
			"with damaged parity": func(w world, name pack.Name) {
				w.spoilHere(name.Path(), garbled)
				w.spoilHere(name.ParityPath(), garbled)
			},
			"without parity": func(w world, name pack.Name) { w.spoilHere(name.Path(), garbled); w.Remove(name.ParityPath()) },
			"cut between entries": func(w world, name pack.Name) {
				entries := w.Packs()[name].Entries
				at := entries[slices.IndexFunc(entries, func(e pack.Entry) bool { return e.Location.Length > 100_000 })].Location
				noError(w.T, os.Truncate(w.Path(name.Path()), at.Offset+at.Length))
			},
		} {
			t.Run(which+" "+what, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, "add base a", "set")
				name := w.packOf("base")
				sound := w.get(name.Path())
				forget(w)
				inflict(w, name)
				if err := w.try(nil, "evict"); !slices.Equal(w.get(name.Path()), sound) {
					t.Fatalf("the backup's copy has changed, and evicting gave %v", err)
				}
				w.recovers("beside the damage", "a=base")
				w.run("repair", "backup")
				w.isSound("after a repair", "a=base")
				w.Expect("after a repair", "a=base")
			})
		}
	}
}

func TestAPackIsEvictedOnlyOnceTheBackupHasItWhole(t *testing.T) {
	for name, harm := range harms {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "add one a", "set")
			harm(w, w.packOf("one"))
			w.site.refuseChanges(true)
			err := w.try(nil, "evict")
			if !strings.Contains(name, "outline") { // the store makes its own
				wantError(t, err, "cannot be written to", "access is denied")
				w.wantEvicted()
			}
			w.site.refuseChanges(false)
			w.run("backup")
			w.wantEvicted("one")
			w.Expect("once it has been copied again", "a=one")
		})
	}
}

var harms = map[string]func(world, pack.Name){
	"bad sector":      func(w world, name pack.Name) { w.spoil(name.Path(), nicked) },
	"damaged pack":    func(w world, name pack.Name) { w.spoil(name.Path(), garbled) },
	"pack cut short":  func(w world, name pack.Name) { w.site.Replace(link.Top+name.Path(), w.get(name.Path())[:70_000]) },
	"missing pack":    func(w world, name pack.Name) { w.lose(name.Path()) },
	"damaged parity":  func(w world, name pack.Name) { w.spoil(name.ParityPath(), garbled) },
	"missing parity":  func(w world, name pack.Name) { w.lose(name.ParityPath()) },
	"damaged outline": func(w world, name pack.Name) { w.spoil(name.OutlinePath(), nicked) },
	"missing outline": func(w world, name pack.Name) { w.lose(name.OutlinePath()) },
}

func isFatal(harm string) bool { return strings.Contains(harm, "pack") }

func TestVerifyFindsAndRepairsDamageInTheBackup(t *testing.T) {
	for what, harm := range harms {
		for _, command := range []string{"backup", "evict"} {
			t.Run(what+" after "+command, func(t *testing.T) {
				t.Parallel()
				w := newWorld(t, "add one a", "add two b", "set", command)
				name := w.packOf("one")
				harm(w, name)
				_, before := w.site.counts()
				found := w.backupDamage(upkeep.VerifyOptions{}).Damage
				if _, after := w.site.counts(); len(found) != 1 || !strings.Contains(found[0], name.Path()) || after != before {
					t.Fatalf("verify finds %q, and makes %d changes", found, after-before)
				}
				if command == "evict" && isFatal(what) {
					// Only a good copy can help now.
					if err := w.try(nil, "mend"); err == nil {
						t.Error("a repair reports no damage")
					}
					if err := w.try(nil, "read a"); !errors.Is(err, store.ErrDamaged) {
						t.Errorf("a read gives %v", err)
					}
					w.run("read b", "add one a", "gc", "backup")
				} else if result := w.backupDamage(upkeep.VerifyOptions{Repair: true}); result.Mended != 1 || len(result.Damage) > 0 {
					t.Fatalf("a repair gives %+v", result)
				}
				w.isSound("after the cure", "a=one b=two")
				w.Expect("after the cure", "a=one b=two")
			})
		}
	}
}

func TestARecoveryDoesWithoutWhatTheBackupHasLost(t *testing.T) {
	for what, harm := range harms {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "add one a", "add two b", "set")
			harm(w, w.packOf("one"))
			w.run("wipe")
			err := w.try(nil, "recover")
			if !isFatal(what) {
				noError(t, err)
				w.ExpectContents("the recovered store", "a=one b=two")
				return
			}
			if what != "damaged pack" { // only a read can tell that
				wantError(t, err, "is missing or cut short")
			}
			if err := w.try(nil, "read a"); !errors.Is(err, store.ErrDamaged) {
				t.Errorf("a read gives %v", err)
			}
			w.run("read b")
		})
	}
}

func TestASampleReadsItsShareAndFindsAnyMissingPack(t *testing.T) {
	t.Parallel()
	w := newWorld(t, "add one a", "add two b", "add three c", "add half d", "set")
	if result := w.backupDamage(upkeep.VerifyOptions{Sample: 0.3}); result.Packs != 2 || result.Bytes > result.Total*6/10 || len(result.Damage) > 0 {
		t.Errorf("a sample gives %+v", result)
	}
	w.spoil(w.packOf("one").Path(), garbled)
	w.lose(w.packOf("two").Path())
	seen := map[int]bool{} // a sample of one in three is never always the same
	for range 60 {
		if seen[len(w.backupDamage(upkeep.VerifyOptions{Sample: 0.01}).Damage)] = true; len(seen) == 2 {
			break
		}
	}
	if !seen[1] || !seen[2] {
		t.Errorf("samples have found these numbers of faults: %v", seen)
	}
}

func TestStopBringsAllBackOrRefuses(t *testing.T) {
	for what, harm := range harms {
		t.Run(what, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, "add one a", "add two b", "set", "evict")
			w.site.goAway()
			w.fails("stop", "cannot be reached", "the backup goes on")
			w.site.befall(nil)
			harm(w, w.packOf("one"))
			contents := "a=one b=two"
			if isFatal(what) {
				w.fails("stop", "the backup goes on")
				w.fails("stop", "the backup goes on")
				w.run("rm a", "gc")
				contents = "b=two"
			}
			_, before := w.site.counts()
			w.run("stop")
			w.site.goAway()
			w.Expect("without the backup", contents)
			w.run("add three c")
			if _, after := w.site.counts(); !errors.Is(w.try(nil, "backup"), store.ErrNoBackup) || after != before {
				t.Errorf("the store still has a backup, or has made %d changes", after-before)
			}
		})
	}
}

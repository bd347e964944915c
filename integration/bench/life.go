//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"slices"
)

// measureLife measures stores in use: after a removal, with casts and other containers, and at the end of a chain.
func measureLife(b *bench) result {
	var all result
	for _, measure := range []func(*bench) result{measureRemoval, measureCopies, measureChains} {
		r := measure(b)
		all.Tables, all.Targets = append(all.Tables, r.Tables...), append(all.Targets, r.Targets...)
	}
	return all
}

const inUse, fresh = "after rm and gc", "in a fresh store"

func measureRemoval(b *bench) result {
	const pair, steps = "bert-base-cased, added after bert-base-NER", "the last three bf16 checkpoints"
	models := b.download("bert", "dslim/bert-base-NER", "google-bert/bert-base-cased")
	t := newTable("stored, % of what is kept")
	b.keepLast(t, pair, 1, models)
	b.keepLast(t, steps, 3, b.checkpoints("bf16"))
	var targets []target
	for _, row := range t.Rows {
		targets = append(targets, atMost(row+", against a fresh store", t.at(row, inUse)/t.at(row, fresh), 1.03, "×"))
	}
	return result{[]*table{t}, targets}
}

// keepLast adds models one by one, and each time removes all but the last few.
func (b *bench) keepLast(t *table, row string, few int, models []string) {
	store := b.newDir()
	for i, model := range models {
		run(b.onStore(store, "add", model, filepath.Base(model)))
		if i >= few {
			run(b.onStore(store, "rm", filepath.Base(models[i-few])))
			run(b.onStore(store, "gc"))
		}
	}
	kept := models[len(models)-few:]
	t.add(row, inUse, 100*sizeOf(store)/sizeOfAll(kept))
	t.add(row, fresh, 100*sizeOf(b.fill(b.ours(), kept...))/sizeOfAll(kept))
}

// derived returns the first model of the real pair in another type or container.
func (b *bench) derived(form string) string {
	return filepath.Join(b.cached("derived", func(dir string) { run(b.python("derive.py", b.realPair()[0], dir)) }), form)
}

func measureCopies(b *bench) result {
	const original, alone, held = "f32 safetensors", "alone", "when the f32 safetensors is held"
	t, base := newTable("stored, % of the file"), b.fill(b.ours(), b.realPair()[0])
	t.add(original, alone, 100*sizeOf(base)/sizeOf(b.realPair()[0]))
	add := func(row, form string) {
		model, store := b.derived(form), b.newDir()
		t.add(row, alone, 100*sizeOf(b.fill(b.ours(), model))/sizeOf(model))
		run(b.command("cp", "-aT", base, store))
		run(b.onStore(store, "add", model, form))
		t.add(row, held, 100*(sizeOf(store)-sizeOf(base))/sizeOf(model))
	}
	var targets []target
	for _, form := range []string{"bf16", "f16"} {
		row := form + " cast"
		add(row, form)
		targets = append(targets, below(row+" of a model that is held", t.at(row, held), 2, "%"))
	}
	for _, c := range [][2]string{{"Flax msgpack", "flax"}, {"Keras HDF5", "keras"}, {"tar", "tar"}} {
		row := c[0]
		add(row, c[1])
		targets = append(targets,
			atMost(row+" alone, over safetensors", t.at(row, alone)-t.at(original, alone), 5, " points"),
			below(row+" of a model that is held", t.at(row, held), 10, "%"))
	}
	return result{[]*table{t}, targets}
}

func measureChains(b *bench) result {
	const first, slowest = "self-contained", "slowest that leans on it"
	t := newTable("cold read, MB/s")
	var targets []target
	for _, kind := range []string{"bf16", "f32"} {
		row, speeds := "run, "+kind, b.coldSpeeds(b.checkpoints(kind)...)
		t.add(row, first, speeds[0])
		t.add(row, slowest, slices.Min(speeds[1:]))
		targets = append(targets, atLeast(row+", slowest checkpoint against the first", t.at(row, slowest)/speeds[0], 0.5, "×"))
	}
	for _, form := range []string{"bf16", "f16"} {
		t.add(form+" cast", first, b.coldSpeeds(b.derived(form))[0])
		t.add(form+" cast", slowest, b.coldSpeeds(b.realPair()[0], b.derived(form))[1])
	}
	return result{[]*table{t}, targets}
}

// coldSpeeds puts models in one store, and returns how fast each is read from it.
func (b *bench) coldSpeeds(models ...string) (speeds []float64) {
	store, t := b.fill(b.ours(), models...), newTable("")
	// A read takes a tenth of a second, and the slowest of nine noisy medians would be too low.
	for range 5 * b.runs {
		for i, model := range models {
			b.cold(subject{keeper: b.ours(), repository: store, model: model}, func(path string, _ *mount) {
				seconds, _ := b.probe(root, "read", path)
				t.add(fmt.Sprint(i), coldRead, sizeOf(model)/megabyte/seconds)
			})
		}
	}
	for _, row := range t.Rows {
		speeds = append(speeds, t.at(row, coldRead))
	}
	return speeds
}

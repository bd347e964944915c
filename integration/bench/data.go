//go:build linux

package main

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
)

const weightsFile = "model.safetensors"

// cached returns a directory that generate has created, in this run or an earlier one.
func (b *bench) cached(name string, generate func(dir string)) string {
	dir := filepath.Join(b.cache, "data", name)
	if _, err := os.Stat(dir); err != nil {
		log.Print("making ", dir)
		partial := dir + ".partial"
		check(cmp.Or(os.RemoveAll(partial), os.MkdirAll(filepath.Dir(dir), 0o755)))
		generate(partial)
		check(os.Rename(partial, dir))
	}
	return dir
}

func sharedScript(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("TENSORFS_SHARED"), "../shared"), name)
}

func (b *bench) family(model string) string {
	return filepath.Join(b.cached("family", func(dir string) { run(b.command("python", sharedScript("make-family"), dir)) }), model)
}

// download returns a directory for each of some models of the Hugging Face Hub.
func (b *bench) download(set string, models ...string) (dirs []string) {
	dir := b.cached(set, func(dir string) { run(b.python("download.py", append([]string{dir}, models...)...)) })
	for _, model := range models {
		dirs = append(dirs, filepath.Join(dir, filepath.Base(model)))
	}
	return dirs
}

func (b *bench) realPair() []string {
	return b.download("distilbert", "distilbert/distilbert-base-uncased", "distilbert/distilbert-base-uncased-finetuned-sst-2-english")
}

func (b *bench) smolLM() (base, tuned string) {
	dirs := b.download("smollm", "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
	return dirs[0], dirs[1]
}

// checkpoints returns the steps of the training run, saved as f32, bf16 or adam.
func (b *bench) checkpoints(kind string) (steps []string) {
	dir := filepath.Join(b.cached("run", func(dir string) { run(b.python("train.py", dir)) }), kind)
	for _, step := range must(os.ReadDir(dir)) {
		steps = append(steps, filepath.Join(dir, step.Name()))
	}
	return steps
}

// safetensorsHeader describes bf16 tensors of the given sizes in bytes.
func safetensorsHeader(sizes []int64) []byte {
	tensors, offset := map[string]any{}, int64(0)
	for i, size := range sizes {
		tensors[fmt.Sprintf("layers.%d.weight", i)] = map[string]any{
			"dtype": "BF16", "shape": []int64{size / 2}, "data_offsets": []int64{offset, offset + size},
		}
		offset += size
	}
	text := must(json.Marshal(tensors))
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text...)
}

// appendWeights appends size bytes of bf16 values that no other call gives.
func appendWeights(dst []byte, size int64) []byte {
	for range size / 2 {
		dst = binary.LittleEndian.AppendUint16(dst, uint16(math.Float32bits(float32(rand.NormFloat64()*0.02))>>16))
	}
	return dst
}

// berts returns a fine-tune, and then its base.
func (b *bench) berts() []string {
	return b.download("bert", "dslim/bert-base-NER", "google-bert/bert-base-cased")
}

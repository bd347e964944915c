package models

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/history"
	"tensorfs/store/internal/format/sets"
	"tensorfs/store/internal/userfiles/hfcache"
)

// kind is what a directory is. A few lookups tell, however much lies in it.
type kind interface {
	// models returns those that are at home in the directory.
	models() []*found
	// claims reports whether a subdirectory is a part of those, and so has no models of its own.
	claims(subdirectory string) bool
}

// The files that make one model of a directory with its subdirectories.
var (
	pipelineMarks = []string{"model_index.json", "modules.json"}
	orbaxMarks    = []string{"_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt"}
)

// decidesKind reports whether the kind of a directory may change when a name comes or goes there.
func decidesKind(name string) bool {
	return slices.Contains(pipelineMarks, name) || slices.Contains(orbaxMarks, name) || name == "snapshots" || name == "manifests" || name == "blobs"
}

func (s *search) kindOf(dir string) kind {
	name, isRepository := hfcache.NameOf(path.Base(path.Join(s.tree.Path, dir)))
	switch {
	case isRepository && s.isDir(path.Join(dir, "snapshots")):
		return hubRepository{s, dir, name}
	case s.isDir(path.Join(dir, "manifests")) && s.isDir(path.Join(dir, "blobs")):
		return ollamaCache{s, dir}
	case s.hasAny(dir, orbaxMarks):
		return composite{search: s, dir: dir, isOrbax: true}
	case s.hasAny(dir, pipelineMarks), stepDir.MatchString(path.Base(dir)):
		return composite{search: s, dir: dir}
	}
	return plain{s, dir}
}

func (s *search) hasAny(dir string, files []string) bool {
	return slices.ContainsFunc(files, func(file string) bool { return s.entry(path.Join(dir, file)) != nil })
}

var (
	stepDir  = regexp.MustCompile(`(?i)^(checkpoint|ckpt|step|global_step|iter|epoch)[-_=]?\d+$`)
	stepFile = regexp.MustCompile(`(?i)(checkpoint|ckpt|step|iter|epoch)[-_=]?\d+`)
	// A piece is no model by itself, whatever its name says.
	pieceFile = regexp.MustCompile(`\d-of-\d|part\d+of\d|rank|\.(distcp|onnx|onnx_data|data)$`)
	blobFile  = regexp.MustCompile(`^(sha256[-:])?[0-9a-f]{32,}`)
	logFile   = regexp.MustCompile(`\.(log|out|err|jsonl|csv|wandb)$|tfevents|(^|[-_.])logs?([-_.].*)?\.txt$`)
)

// isSkipped is true of a directory in which no model is looked for.
func isSkipped(name string) bool {
	return name == ".git" || name == "site-packages" || name == "node_modules" || strings.Contains(name, ".orbax-checkpoint-tmp") ||
		strings.HasPrefix(name, "datasets--") || strings.HasPrefix(name, "spaces--")
}

func isLog(name string) bool { return logFile.MatchString(path.Base(name)) }

// isWeights goes by the name wherever that tells, as a look at the tensor table costs a read.
func (s *search) isWeights(e *history.Entry) bool {
	name, extension := path.Base(e.Path), path.Ext(e.Path)
	switch {
	case e.IsDir(), e.IsFile() && e.Tree.IsZero() && e.Lacks == "", name[0] == '.', blobFile.MatchString(name):
		return false
	case extension == ".npy", extension == ".json":
		return false // arrays by themselves are nearly always data
	case extension != ".bin" && extension != "":
		return sets.IsModelFile(name)
	}
	if _, forLoaders := sets.ParseName(name); forLoaders || e.Tree.IsZero() {
		return forLoaders
	}
	cut, _ := s.cut(e)
	return len(cut.Tensors) > 0
}

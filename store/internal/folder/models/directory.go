package models

import (
	"path"
	"slices"
	"strings"

	"tensorfs/store/internal/folder/history"
)

const (
	// mostEntries tells a model from a data set, and bounds what one change in it costs.
	mostEntries = 4096
	// mostSubdirectories are looked past for the weights of a directory that has no config. Each may cost a page.
	mostSubdirectories = 64
)

var configs = []string{"config.json", "adapter_config.json"}

// composite is a directory whose subdirectories are parts of one model: a pipeline, or one step of a run.
type composite struct {
	*search
	dir     string
	isOrbax bool
}

// claims leaves out the checkpoints that a trainer has put beside its final pipeline.
func (c composite) claims(subdirectory string) bool {
	name := path.Base(subdirectory)
	if c.isOrbax || strings.HasPrefix(name, "global_step") && stepDir.MatchString(path.Base(c.dir)) { // DeepSpeed's part of a checkpoint
		return true
	}
	return !stepDir.MatchString(name) && name != "checkpoints" && (stepDir.MatchString(path.Base(c.dir)) || !c.hasAny(subdirectory, pipelineMarks))
}

func (c composite) models() []*found {
	var entries []*history.Entry
	isRun := false
	for child := range c.children(c.dir) {
		if child.IsDir() && !c.claims(child.Path) {
			isRun = true
			continue
		}
		if entries = c.appendAll(entries, child); len(entries) > mostEntries {
			return nil
		}
	}
	if !c.isOrbax && !slices.ContainsFunc(entries, func(e *history.Entry) bool { return c.isWeights(e) || isOrbaxMark(e) || isArray(e) }) {
		return nil
	}
	model := c.newModel(c.dir, c.dir, c.dir)
	for _, e := range entries {
		if !isRun || isForLoaders(e) {
			// A component that is linked from elsewhere would be missing.
			model.add(e, path.Dir(e.Path) == c.dir && e.IsLink() && !isLog(e.Path) && c.hasAny(c.dir, pipelineMarks))
		}
	}
	return []*found{model}
}

// isForLoaders chooses the files of a model that shares its directory with a run or a project.
func isForLoaders(e *history.Entry) bool {
	return e.IsDir() || !isLog(e.Path) && path.Base(e.Path)[0] != '.'
}

func isOrbaxMark(e *history.Entry) bool { return slices.Contains(orbaxMarks, path.Base(e.Path)) }

func isArray(e *history.Entry) bool { return path.Ext(e.Path) == ".npy" && !e.Tree.IsZero() }

// appendAll appends top and what is under it, except what `add` skips. It stops once there are too many.
func (s *search) appendAll(entries []*history.Entry, top *history.Entry) []*history.Entry {
	if isLeftOut(top) {
		return entries
	}
	entries = append(entries, top)
	if !top.IsDir() {
		return entries
	}
	for child := range s.children(top.Path) {
		if entries = s.appendAll(entries, child); len(entries) > mostEntries {
			break
		}
	}
	return entries
}

func isLeftOut(e *history.Entry) bool {
	name := path.Base(e.Path)
	return e.IsDir() && (name == ".git" || strings.Contains(name, ".orbax-checkpoint-tmp") || strings.HasSuffix("/"+e.Path, "/.cache/huggingface"))
}

// plain is any other directory. It is a model if weights lie directly in it.
type plain struct {
	*search
	dir string
}

func (plain) claims(string) bool { return false }

func (p plain) models() (models []*found) {
	hasConfig := p.hasAny(p.dir, configs)
	files, subdirectories := p.list(hasConfig)
	weights := slices.DeleteFunc(slices.Clone(files), func(e *history.Entry) bool { return !p.isWeights(e) && (!hasConfig || !isArray(e)) })
	steps := map[*history.Entry]bool{}
	for _, e := range weights {
		if name := path.Base(e.Path); stepFile.MatchString(name) && !pieceFile.MatchString(name) {
			steps[e] = true
		}
	}
	if len(steps) == 1 {
		clear(steps)
	}
	// A run that saves each step as one file.
	for _, e := range weights {
		if steps[e] {
			model := p.newModel(p.dir, e.Path, p.dir)
			model.add(e, true)
			models = append(models, model)
		}
	}
	if len(weights) == len(steps) {
		return models
	}
	entries, isAlone := p.allUnder(subdirectories)
	if isAlone = isAlone && len(steps) == 0; !isAlone {
		entries = nil
	}
	model := p.newModel(p.dir, p.dir, p.dir)
	for _, e := range slices.Concat(files, entries) {
		if isAlone || !steps[e] && isForLoaders(e) && !p.leadsToDir(model, e) {
			model.add(e, false)
		}
	}
	return append(models, model)
}

func (p plain) leadsToDir(model *found, e *history.Entry) bool {
	if !e.IsLink() {
		return false
	}
	target := model.resolve(e.Path)
	return target != nil && target.IsDir()
}

// list returns nothing for a directory that is too large to be a model.
func (p plain) list(hasConfig bool) (files, subdirectories []*history.Entry) {
	for e := range p.children(p.dir) {
		if e.IsDir() {
			subdirectories = append(subdirectories, e)
		} else {
			files = append(files, e)
		}
		if len(files)+len(subdirectories) > mostEntries || len(subdirectories) > mostSubdirectories && !hasConfig {
			return nil, nil
		}
	}
	return files, subdirectories
}

// allUnder is not alone if the directories have weights of their own, or hold too much to be part of a model.
func (p plain) allUnder(subdirectories []*history.Entry) (entries []*history.Entry, isAlone bool) {
	for _, dir := range subdirectories {
		known := len(entries)
		entries = p.appendAll(entries, dir)
		isOther := func(e *history.Entry) bool {
			return p.isWeights(e) || isOrbaxMark(e) || e.IsDir() && (stepDir.MatchString(path.Base(e.Path)) || decidesKind(path.Base(e.Path)))
		}
		if len(entries) > mostEntries || slices.ContainsFunc(entries[known:], isOther) {
			return nil, false
		}
	}
	return entries, true
}

package neuron

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// State is how far the compilation of a cache entry got.
type State string

// Only a Good entry is stored.
const (
	Good      State = "good"
	Failed    State = "failed"
	Locked    State = "locked"
	GraphOnly State = "graph-only"
	// Incomplete lacks its marker, or holds part of a file.
	Incomplete State = "incomplete"
)

// Verdict is the state of an entry that is not in the store.
type Verdict struct {
	Path  string `json:"path"`
	State State  `json:"state"`
	Cause string `json:"cause,omitempty"`
}

const (
	neffFile     = "model.neff"
	doneFile     = "model.done"
	logFile      = "model.log"
	oldFlagsFile = "compile_flags.txt"

	zipMagic   = "PK\x03\x04"
	lfsPointer = "version https://git-lfs.github.com/spec/"
	lfsCause   = "is a Git LFS pointer: run `git lfs pull`"
)

var exportName = regexp.MustCompile(`^` + modulePrefix + `[0-9a-f]{20}$`)

func isLock(name string) bool {
	name = path.Base(name)
	return strings.HasPrefix(name, "model.") && strings.HasSuffix(name, ".lock")
}

func isCompiled(name string) bool { return path.Ext(name) == ".neff" || isTraced(name) }

// isTraced reports whether name is that of a traced model, which PyTorch saves as a zip archive.
func isTraced(name string) bool { return path.Ext(name) == ".neuron" || path.Ext(name) == ".pt" }

// listing is the files of a directory, at any depth.
type listing struct {
	paths []string
	open  func(path string) (fs.File, error)
}

func (l listing) has(path string) bool { return slices.Contains(l.paths, path) }

// headSize is enough of a file to judge it by.
const headSize = 4096

// start returns the size of a file, and up to limit of its first bytes.
func (l listing) start(path string, limit int64) (int64, []byte, error) {
	file, err := l.open(path)
	if err != nil {
		return 0, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return 0, nil, err
	}
	head, err := io.ReadAll(io.LimitReader(file, limit))
	return info.Size(), head, err
}

// isExport tells a tree that optimum-neuron copies in from an entry that the runtime makes.
func (l listing) isExport(key string) bool {
	return exportName.MatchString(path.Base(key)) && !l.has("model.hlo_module.pb") && !l.has("compile_flags.json") && !l.has(oldFlagsFile)
}

// judge gives the state of the entry at key.
func (l listing) judge(key string) (Verdict, error) {
	if i := slices.IndexFunc(l.paths, isLock); i >= 0 {
		return Verdict{key, Locked, "it holds " + l.paths[i]}, nil
	}
	flaw, err := l.flaw()
	if err != nil {
		return Verdict{}, err
	}
	// The runtime looks for the marker first, so a retry that worked is a hit.
	if l.has(logFile) && (flaw.State != Good || !l.has(doneFile)) {
		_, log, err := l.start(logFile, headSize)
		return Verdict{key, Failed, logCause(log)}, err
	}
	switch flaw.Path = key; {
	case flaw.State != Good:
		return flaw, nil
	case l.isExport(key):
		if gap, err := l.exportGap(); gap != "" || err != nil {
			return Verdict{key, Incomplete, gap + ": if no export is running, remove it and export again"}, err
		}
	case !l.has(neffFile) && !l.has(doneFile):
		return Verdict{key, GraphOnly, "it has not been compiled"}, nil
	case !l.has(neffFile):
		return Verdict{key, Incomplete, "it has no " + neffFile}, nil
	case !l.has(doneFile) && !l.has(oldFlagsFile):
		return Verdict{key, Incomplete, "it has no " + doneFile}, nil
	}
	return flaw, nil
}

// flaw finds a file that is not what its name says.
func (l listing) flaw() (Verdict, error) {
	for _, name := range l.paths {
		size, head, err := l.start(name, headSize)
		if err == nil && (isTraced(name) || path.Ext(name) == ".zip") && bytes.HasPrefix([]byte(zipMagic), head[:min(len(head), len(zipMagic))]) {
			err = l.checkZip(name, size)
		}
		switch {
		case errors.Is(err, zip.ErrFormat):
			return Verdict{State: Incomplete, Cause: name + " is cut short"}, nil
		case errors.Is(err, fs.ErrNotExist):
			return Verdict{State: Incomplete, Cause: name + " is gone, or links to nothing"}, nil
		case err != nil:
			return Verdict{}, err
		case bytes.HasPrefix(head, []byte(lfsPointer)):
			return Verdict{State: Incomplete, Cause: name + " " + lfsCause}, nil
		case path.Ext(name) != ".neff":
		case string(bytes.TrimSpace(head)) == "ERROR":
			return Verdict{State: Failed, Cause: name + " reads ERROR"}, nil
		case size == 0 || isCutShort(head, size):
			return Verdict{State: Incomplete, Cause: name + " is cut short"}, nil
		}
	}
	return Verdict{State: Good}, nil
}

// checkZip reads the directory with which an archive ends.
func (l listing) checkZip(name string, size int64) error {
	file, err := l.open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err = zip.NewReader(file.(io.ReaderAt), size); errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return zip.ErrFormat
	}
	return err
}

// isCutShort reads a NEFF's header: its version, its own size and that of the data.
func isCutShort(head []byte, size int64) bool {
	const headerSize = 1024
	if len(head) < 24 {
		return bytes.IndexByte(head, 0) >= 0 // as in those small numbers
	}
	return binary.LittleEndian.Uint64(head[8:]) == headerSize &&
		(size < headerSize || uint64(size-headerSize) < binary.LittleEndian.Uint64(head[16:]))
}

// logCause leaves out a Python traceback, and the command line with which the runtime starts a log.
func logCause(log []byte) string {
	if log = bytes.TrimSpace(log); bytes.Contains(log, []byte("Traceback (most recent call last)")) {
		log = log[bytes.LastIndexByte(log, '\n')+1:]
	} else if _, after, found := bytes.Cut(log, []byte("]: ")); found {
		log = after
	}
	cause := []rune(strings.Join(strings.Fields(string(log)), " "))
	if len(cause) == 0 {
		return "it holds " + logFile
	} else if len(cause) > 160 {
		return string(cause[:157]) + "..."
	}
	return string(cause)
}

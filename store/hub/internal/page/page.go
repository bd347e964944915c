// Package page shows a store to a person, in a browser:
//
//	/views/                    the overview; ?under=PREFIX, ?q=WORDS and ?sort=COLUMN narrow and order it
//	/views/?model=REF          one model
//	/views/?from=REF&to=REF    two models compared
//	/views/page/measured       for the script: whether the figures are ready
//
// Names go in the query, where they can be any text, and links are relative, so
// that a proxy may put it all under another path. The caller checks access.
package page

import (
	"bytes"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"

	"golang.org/x/text/unicode/norm"

	"tensorfs/store"
	"tensorfs/store/view"
)

// rootPath is the path of the overview.
const rootPath = "/views/"

const measuredPath = rootPath + "page/measured"

//go:embed templates
var files embed.FS

var templates = template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))

// Site answers the requests for which Owns is true. Its methods may be called concurrently.
type Site struct {
	tree        *view.FS
	store       *store.Store
	figures     *figures
	comparisons *comparisons
	isOpen      bool
}

// New returns the site of the store that tree shows. It reads nothing until the first request.
// isOpen says that others than the store's owner may visit it.
func New(tree *view.FS, isOpen bool) *Site {
	return &Site{tree, tree.Store(), &figures{store: tree.Store()}, newComparisons(tree.Store()), isOpen}
}

// Owns reports whether a path is one of the site's.
func Owns(path string) bool { return path == rootPath || path == measuredPath }

// Mistake is an error in a request, in words for the visitor.
type Mistake struct {
	Status  int
	Message string
	// Instead is the ref of what the visitor may have meant, or empty.
	Instead string
}

func (m Mistake) Error() string { return m.Message }

// Serve answers a request. With an error it has sent nothing, and the caller should use Fail.
func (s *Site) Serve(w http.ResponseWriter, r *http.Request) error {
	switch query := r.URL.Query(); {
	case r.URL.Path == measuredPath:
		return s.sendMeasured(w, r)
	case query.Has("model"):
		return show(w, r, "model.html", s.model)
	case query.Has("from") || query.Has("to"):
		return s.sendComparison(w, r)
	}
	return show(w, r, "overview.html", s.overview)
}

// Fail sends a page with a message.
func Fail(w http.ResponseWriter, status int, message string) {
	_ = render(w, status, "error.html", Mistake{Status: status, Message: sentence(message)}) // there is nothing left to say
}

func show[T any](w http.ResponseWriter, r *http.Request, name string, describe func(*http.Request) (T, error)) error {
	content, err := describe(r)
	if mistake, ok := errors.AsType[Mistake](err); ok {
		return render(w, mistake.Status, "error.html", mistake)
	} else if err != nil {
		return err
	}
	return render(w, http.StatusOK, name, content)
}

func render(w http.ResponseWriter, status int, name string, content any) error {
	var text bytes.Buffer
	if err := templates.ExecuteTemplate(&text, name, content); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.WriteHeader(status)
	_, _ = w.Write(text.Bytes()) // it fails only if the visitor has gone
	return nil
}

// resolve finds the version that a visitor has named.
func (s *Site) resolve(ref string) (store.Version, error) {
	version, err := s.store.Resolve(ref)
	// A pasted name may have spaces around it, and an accent can be written in two ways.
	for _, form := range []norm.Form{norm.NFC, norm.NFD} {
		if err != nil {
			version, err = s.store.Resolve(form.String(strings.TrimSpace(ref)))
		}
	}
	// What no name holds is not served, and may belong to an adopted folder that is not shown.
	isAbsent := errors.Is(err, store.ErrNotFound) || err == nil && version.Name == ""
	if err == nil && !isAbsent {
		return version, nil
	}
	if name, id, pinned := strings.Cut(ref, "@"); pinned {
		if moved, err := s.store.Resolve(id); err == nil && moved.Name != "" && moved.Name != id && moved.Name != name {
			return store.Version{}, Mistake{http.StatusNotFound, fmt.Sprintf("“%s” is in the store under another name.", ref), moved.Ref()}
		}
		if _, err := s.store.Model(name); err == nil && isAbsent {
			return store.Version{}, Mistake{http.StatusNotFound, fmt.Sprintf("“%s” has no version %s. It may have been removed or replaced.", name, id), name}
		} else if err == nil {
			return store.Version{}, Mistake{http.StatusNotFound, fmt.Sprintf("“%s” needs eight or more digits of an ID after the @.", ref), name}
		}
	}
	if isAbsent {
		err = Mistake{Status: http.StatusNotFound, Message: fmt.Sprintf("The store has no model “%s”.", ref)}
	}
	return store.Version{}, err
}

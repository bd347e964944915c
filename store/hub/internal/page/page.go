// Package page shows a store to a person, in a browser:
//
//	/views/                    the overview; ?under=PREFIX, ?q=WORDS and ?sort=COLUMN narrow and order it
//	/views/?model=REF          one model
//	/views/?from=REF&to=REF    two models compared
//	/views/page/...            the style sheet and the script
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
	"io/fs"
	"net/http"
	"path"
	"strings"

	"tensorfs/store"
	"tensorfs/store/view"
)

// rootPath is the path of the overview.
const rootPath = "/views/"

const assetsPath = rootPath + "page/"

//go:embed templates assets
var files embed.FS

var templates = template.Must(template.New("").Funcs(functions).ParseFS(files, "templates/*.html"))

// The charts give their sizes in style attributes. No script runs but the page's own file.
const policy = "default-src 'none'; style-src 'self'; style-src-attr 'unsafe-inline'; script-src 'self'; img-src 'self'; " +
	"connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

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
func Owns(path string) bool { return path == rootPath || strings.HasPrefix(path, assetsPath) }

// Mistake is an error in a request, in words for the visitor.
type Mistake struct {
	Status  int
	Message string
}

func (m Mistake) Error() string { return m.Message }

// Serve answers a request. With an error it has sent nothing, and the caller should use Fail.
func (s *Site) Serve(w http.ResponseWriter, r *http.Request) error {
	switch query := r.URL.Query(); {
	case r.URL.Path == assetsPath+"measured":
		return s.sendMeasured(w, r)
	case r.URL.Path != rootPath:
		return sendAsset(w, strings.TrimPrefix(r.URL.Path, assetsPath))
	case query.Has("model"):
		return show(w, r, "model.html", s.model)
	case query.Has("from") || query.Has("to"):
		return show(w, r, "compare.html", s.compare)
	}
	return show(w, r, "overview.html", s.overview)
}

// Fail sends a page with a message.
func Fail(w http.ResponseWriter, status int, message string) {
	_ = render(w, status, "error.html", Mistake{status, message}) // there is nothing left to say
}

func show[T any](w http.ResponseWriter, r *http.Request, name string, describe func(*http.Request) (T, error)) error {
	content, err := describe(r)
	if err != nil {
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

var assetTypes = map[string]string{".css": "text/css; charset=utf-8", ".js": "text/javascript; charset=utf-8", ".svg": "image/svg+xml"}

func sendAsset(w http.ResponseWriter, name string) error {
	content, err := fs.ReadFile(files, "assets/"+name)
	if err != nil {
		return Mistake{http.StatusNotFound, "There is no such page."}
	}
	w.Header().Set("Content-Type", assetTypes[path.Ext(name)])
	_, _ = w.Write(content)
	return nil
}

// resolve finds the version that a visitor has named.
func (s *Site) resolve(ref string) (store.Version, error) {
	version, err := s.store.Resolve(ref)
	// What no name holds is not served, and may belong to an adopted folder that is not shown.
	if errors.Is(err, store.ErrNotFound) || err == nil && version.Name == "" {
		return store.Version{}, Mistake{http.StatusNotFound, fmt.Sprintf("The store has no model “%s”.", ref)}
	}
	if name, _, pinned := strings.Cut(ref, "@"); err != nil && pinned {
		if _, nameErr := s.store.Model(name); nameErr == nil {
			return store.Version{}, Mistake{http.StatusNotFound, fmt.Sprintf("“%s” needs more digits of an ID after the @.", ref)}
		}
	}
	return version, err
}

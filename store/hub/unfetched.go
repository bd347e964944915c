package hub

import (
	"encoding/json"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"

	"tensorfs/store/hub/internal/holding"
	"tensorfs/store/hub/internal/upstream"
)

// unfetched returns the files in dir that a mirror has listed for this version, and no client has asked for.
// A listing has them, or a download of the model would succeed without its weights.
func (at revision) unfetched(dir string, recursive bool) (entries []entry) {
	var listed struct {
		Files map[string]struct {
			Size int64  `json:"size"`
			OID  string `json:"blob_id"`
		} `json:"files"`
	}
	if at.container != "" || !strings.HasPrefix(at.Source, holding.Scheme) || json.Unmarshal([]byte(at.HFTree), &listed) != nil {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(listed.Files)) {
		isBelow := recursive && (dir == "" || strings.HasPrefix(name, dir+"/"))
		if !isBelow && path.Dir(name) != path.Clean(dir) {
			continue
		}
		if _, err := (trail{at.root}).follow(name, new(maxLinkDepth)); isAbsent(err) {
			file := listed.Files[name]
			entries = append(entries, entry{Entry: upstream.Entry{Type: upstream.File, Path: name, Size: file.Size, OID: file.OID}})
		}
	}
	return entries
}

// checkFetched does not say that such a file is absent, as clients would remember that for good.
func (at revision) checkFetched(name string) error {
	if !slices.ContainsFunc(at.unfetched(path.Dir(name), false), func(e entry) bool { return e.Path == name }) {
		return nil
	}
	return refuse(http.StatusConflict, "", "%+q has only a part of its files here, and not %+q: on the server, `tensorfs add %s` fetches the rest", at.Name, name, at.Source)
}

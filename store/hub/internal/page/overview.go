package page

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"tensorfs/store"
)

type overview struct {
	Figures reading
	Place   place
	Disk    diskUse
	// Under is the prefix that the page is narrowed to, and Total the figures of that.
	Under  string
	Total  store.PrefixUsage
	Trail  []crumb
	Search string
	Sort   string

	Picture picture
	Columns []heading
	Models  paged[modelRow]
	// Largest is the scale of the rows' bars.
	Largest int64
	Folders []folderRow
	// IsBare is set if the page has no model, folder or catalogue to show.
	IsBare bool
}

// diskUse sets all that the files take against their plain size.
type diskUse struct {
	// Total counts the store, and the Unabsorbed files that adopted folders still have.
	Total, Unabsorbed int64
	// WithEvicted is Total and what only the backup has.
	WithEvicted int64
	// Extra is what they take beyond the stored files, and Saved what is left of the savings after it. Evicting saves nothing.
	Extra, Saved int64
}

func diskUseOf(usage store.Usage) (d diskUse) {
	for _, folder := range usage.Folders {
		d.Unabsorbed += folder.Unabsorbed
	}
	d.Total = usage.OnDisk + d.Unabsorbed
	d.WithEvicted = d.Total + usage.Evicted
	d.Extra, d.Saved = d.WithEvicted-usage.Stored, usage.Logical-d.WithEvicted
	return d
}

// HasDead is false for the little that every store counts as dead.
func (o overview) HasDead() bool { return o.Figures.Dead*1000 > o.Figures.Stored }

type modelRow struct {
	store.ModelUsage
	// Measured is false for a name that has come since the store was measured.
	Measured bool
}

type folderRow struct {
	Label string
	store.FolderUsage
}

const longestName = 1024

// crumb is one step from the overview down to a name.
type crumb struct{ Label, Link string }

// trailTo lists the prefixes of a name.
func trailTo(name string) (trail []crumb) {
	start := 0
	for i := range len(name) {
		if name[i] == '/' {
			trail = append(trail, crumb{name[start:i], link("under", name[:i+1])})
			start = i + 1
		}
	}
	return trail
}

func (s *Site) overview(r *http.Request) (o overview, err error) {
	query := r.URL.Query()
	o.Under, o.Search, o.Sort = query.Get("under"), query.Get("q"), query.Get("sort")
	if len(o.Under) > longestName { // its trail would grow with the square of that
		return o, Mistake{Status: http.StatusNotFound, Message: "No name is that long."}
	}
	o.Trail, o.Place = trailTo(o.Under), s.place()
	if o.Figures, err = s.figures.read(r.Context(), maxWait); err != nil {
		return o, err
	}
	rows, err := s.modelRows(o.Figures, o.Under, matcher(o.Search))
	if err != nil {
		return o, err
	}
	if o.Figures.Measurement != nil {
		o.Total, o.Disk = o.Figures.Under(o.Under), diskUseOf(o.Figures.Usage)
		var others []part
		if o.Under == "" && o.Search == "" {
			o.Folders = folderRows(o.Figures)
			others = otherParts(o.Folders, o.Figures.Catalogues)
			o.IsBare = len(rows)+len(others) == 0
		}
		// Models that would crowd the picture go by directory, unless one or two directories would be all of it.
		if len(rows) > mostTiles {
			o.Picture = pictureOf(append(partsByDirectory(rows, o.Under), others...))
		}
		if len(o.Picture.Tiles) < 3 {
			for _, row := range rows {
				others = append(others, partOf(row, o.Under))
			}
			o.Picture = pictureOf(others)
		}
	}
	o.Columns = sortRows(rows, query, o.Figures.Measurement != nil)
	o.Models = paginate(rows, 100, query, "models")
	for _, row := range rows {
		o.Largest = max(o.Largest, row.Size, row.Portion)
	}
	return o, nil
}

// modelRows lists the names as they are now, with such figures as there are.
func (s *Site) modelRows(figures reading, prefix string, matches func(string) bool) (rows []modelRow, err error) {
	if figures.Measurement != nil && !figures.Outdated { // it has them all, and is quicker than the index
		for _, usage := range figures.Names {
			if strings.HasPrefix(usage.Name, prefix) && matches(usage.Name) {
				rows = append(rows, modelRow{usage, true})
			}
		}
		return rows, nil
	}
	for model, err := range s.store.Models(prefix) {
		if err != nil {
			return nil, err
		}
		if matches(model.Name) {
			rows = append(rows, rowOf(figures, model))
		}
	}
	return rows, nil
}

func rowOf(figures reading, model store.Model) (row modelRow) {
	if figures.Measurement != nil {
		row.ModelUsage, row.Measured = figures.Model(model.Name)
	}
	row.Name, row.Versions = model.Name, len(model.Versions)
	row.Size, row.Time = model.Current().Size, model.Current().Time
	return row
}

func folderRows(figures reading) (rows []folderRow) {
	for i, folder := range figures.Folders {
		rows = append(rows, folderRow{figures.folders[i], folder})
	}
	return rows
}

func partOf(row modelRow, prefix string) part {
	return part{cmp.Or(strings.TrimPrefix(row.Name, prefix), row.Name), "model", row.Portion, 1, "model", row.Name}
}

// partsByDirectory joins the models of each directory, below the one that has them all. The rows are in the order of bytes.
func partsByDirectory(rows []modelRow, prefix string) (parts []part) {
	top, lastDir := commonDir(rows[0].Name, rows[len(rows)-1].Name), ""
	for _, row := range rows {
		dir := row.Name[:len(top)+strings.IndexByte(row.Name[len(top):], '/')+1]
		if dir != top && dir == lastDir {
			group := &parts[len(parts)-1]
			*group = part{strings.TrimPrefix(dir, prefix), "group", group.Bytes + row.Portion, group.Models + 1, "under", dir}
		} else {
			parts = append(parts, partOf(row, prefix))
		}
		lastDir = dir
	}
	return parts
}

// commonDir returns the longest prefix of both names that ends in a slash, or "".
func commonDir(a, b string) string {
	for a != "" && (!strings.HasSuffix(a, "/") || !strings.HasPrefix(b, a)) {
		a = a[:len(a)-1]
	}
	return a
}

func otherParts(folders []folderRow, catalogues store.Space) (parts []part) {
	for _, folder := range folders {
		rest := folder.Portion
		for _, model := range folder.Models { // they have parts of their own
			rest -= model.Portion
		}
		parts = append(parts, part{Label: folder.Label, Bytes: rest, Kind: "folder"})
	}
	if catalogues.Portion > 0 {
		parts = append(parts, part{Label: "Neuron and workloads", Bytes: catalogues.Portion, Kind: "rest"})
	}
	return parts
}

// column is one of the table of models. A figure's first order is the largest first.
type column struct {
	key, label, hint string
	figure           func(modelRow) int64
}

var columns = []column{
	{"name", "Name", "", nil},
	{"size", "Plain size", "The current version as plain files", func(m modelRow) int64 { return m.Size }},
	{"takes", "Takes", "Its part of the stored bytes: what several models have is split evenly", func(m modelRow) int64 { return m.Portion }},
	{"shared", "Shared", "Space that it needs and others need too", func(m modelRow) int64 { return m.Shared }},
	{"frees", "Removal frees", "What rm and gc would give back", func(m modelRow) int64 { return m.Exclusive }},
	{"versions", "Versions", "", func(m modelRow) int64 { return int64(m.Versions) }},
	{"time", "Added", "When the current version was added", modelRow.Recency},
}

type heading struct {
	Key, Label, Hint, Link string
	// Order is the value of aria-sort, or empty.
	Order string
}

// sortRows sorts by the column that the query names, backwards after a minus sign.
func sortRows(rows []modelRow, query url.Values, isMeasured bool) (headings []heading) {
	key, backwards := strings.CutPrefix(query.Get("sort"), "-")
	if key == "" && isMeasured {
		key = "takes"
	}
	chosen := columns[max(0, slices.IndexFunc(columns, func(c column) bool { return c.key == key }))]
	slices.SortFunc(rows, func(a, b modelRow) int {
		if chosen.figure != nil && chosen.figure(a) != chosen.figure(b) {
			return cmp.Compare(chosen.figure(b), chosen.figure(a))
		}
		if chosen.key == "time" { // of two steps that came together, the higher is the newer
			return compareNames(b.Name, a.Name)
		}
		return compareNames(a.Name, b.Name)
	})
	if backwards {
		slices.Reverse(rows)
	}
	for _, c := range columns {
		h, next := heading{Key: c.key, Label: c.label, Hint: c.hint}, c.key
		if c.key == chosen.key {
			h.Order = "descending"
			if (c.figure == nil) != backwards {
				h.Order = "ascending"
			}
			if !backwards {
				next = "-" + c.key
			}
		}
		h.Link = linkFrom(query, "sort", next, "models", "") + "#models"
		headings = append(headings, h)
	}
	return headings
}

package add

import (
	"path"
	"slices"

	"tensorfs/store/internal/format"
	"tensorfs/store/internal/userfiles/walk"
)

// notices says what the user may not expect of an add that succeeds.
func notices(files *walk.Tree, report *format.Report) []string {
	notices := []string{}
	for _, skip := range files.Skipped {
		notices = append(notices, "skipped "+skip.Path+": "+skip.Reason)
	}
	for _, link := range files.Relinked {
		notices = append(notices, "made the link "+link+" relative, so that it stays inside the model")
	}
	for _, link := range files.DeadLinks {
		if link.Mild {
			notices = append(notices, link.Finding()+"; kept as a link")
		}
	}
	for _, damage := range report.Mild {
		notices = append(notices, damage.Error())
	}
	reported := slices.Concat(report.Damage, report.Mild)
	for _, file := range files.Paths() {
		_, understood := report.Parts[file]
		refused := slices.ContainsFunc(reported, func(d *format.Damage) bool { return d.Path == file })
		if ext := path.Ext(file); !understood && !refused && (ext == ".safetensors" || ext == ".gguf") && path.Base(file)[0] != '.' {
			notices = append(notices, file+" does not read as "+ext[1:]+"; stored as plain bytes")
		}
	}
	return notices
}

// notice adds a notice once.
func (a *adder) notice(text string) {
	if !slices.Contains(a.result.Notices, text) {
		a.result.Notices = append(a.result.Notices, text)
	}
}

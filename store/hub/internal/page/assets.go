package page

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"html/template"
)

// These are part of every page, so that one which refuses a visitor needs no request that would be refused too.
var (
	//go:embed assets/style.css
	style template.CSS
	//go:embed assets/script.js
	script template.JS
	//go:embed assets/icon.svg
	icon []byte
)

func iconURL() template.URL {
	return template.URL("data:image/svg+xml;base64," + base64.StdEncoding.EncodeToString(icon))
}

// policy lets no script run but the page's own. The charts give their sizes in style attributes.
var policy = "default-src 'none'; style-src " + sourceOf(string(style)) + "; style-src-attr 'unsafe-inline'; script-src " + sourceOf(string(script)) +
	"; img-src data:; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func sourceOf(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

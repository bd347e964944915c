// Package pyjson reads the JSON that Python writes, which also has the bare
// words NaN, Infinity and -Infinity.
package pyjson

import (
	"bytes"
	"encoding/json"
)

var words = []string{"NaN", "Infinity", "-Infinity"}

// Standard returns text with those words in quotes, which makes it JSON.
func Standard(text []byte) []byte { return wrapWords(text, `"`, `"`) }

// Valid reports whether Python would read text.
func Valid(text []byte) bool { return json.Valid(Standard(text)) }

// Unmarshal is json.Unmarshal, to which those words are strings.
func Unmarshal(text []byte, value any) error { return json.Unmarshal(Standard(text), value) }

// Indent is json.Indent, and leaves those words bare.
func Indent(text []byte, indent string) ([]byte, error) {
	// No UTF-8 text has this byte, so it tells the quotes that are ours.
	const opening, closing = "\"\xff", "\xff\""
	var buffer bytes.Buffer
	if err := json.Indent(&buffer, wrapWords(text, opening, closing), "", indent); err != nil {
		return nil, err
	}
	indented := buffer.Bytes()
	for _, word := range words {
		indented = bytes.ReplaceAll(indented, []byte(opening+word+closing), []byte(word))
	}
	return indented, nil
}

func wrapWords(text []byte, opening, closing string) []byte {
	var wrapped []byte
	copied, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == 'N' || c == 'I' || c == '-'):
			if word := wordAt(text[i:]); word != "" {
				wrapped = append(wrapped, text[copied:i]...)
				wrapped = append(wrapped, opening+word+closing...)
				copied = i + len(word)
				i = copied - 1
			}
		}
	}
	if copied == 0 {
		return text
	}
	return append(wrapped, text[copied:]...)
}

func wordAt(text []byte) string {
	for _, word := range words {
		if bytes.HasPrefix(text, []byte(word)) {
			return word
		}
	}
	return ""
}

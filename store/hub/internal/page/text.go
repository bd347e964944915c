package page

import (
	"cmp"
	"fmt"
	"html/template"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"golang.org/x/text/cases"
	"golang.org/x/text/unicode/norm"
)

var functions = template.FuncMap{
	"text":    visible,
	"size":    size,
	"comma":   func(n int) string { return humanize.Comma(int64(n)) },
	"count":   count,
	"percent": percent,
	"gain":    func(bytes int64) int64 { return max(bytes, 0) },
	"amount":  amount,
	"when":    func(t time.Time) string { return t.Format("2006-01-02 15:04") },
	"link":    link,
	"shape":   shape,
	"style":   func() template.CSS { return style },
	"script":  func() template.JS { return script },
	"icon":    iconURL,
}

// visible escapes what a browser would hide or obey, such as a change of direction.
// html/template sees to the markup.
func visible(text string) string {
	var shown strings.Builder
	var before rune
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if letter := text[:size]; r == '"' || r == '\\' || isJoiner(r) && takesJoiner(before) {
			shown.WriteString(letter)
		} else {
			shown.WriteString(strings.Trim(strconv.QuoteToGraphic(letter), `"`))
		}
		text, before = text[size:], r
	}
	return shown.String()
}

// isJoiner is true of the zero-width joiner and non-joiner, which are part of the spelling of Persian, Hindi or an emoji.
func isJoiner(r rune) bool { return unicode.Is(unicode.Join_Control, r) }

// takesJoiner is false where one would not show, and would only make two names look alike.
func takesJoiner(r rune) bool {
	return unicode.In(r, unicode.L, unicode.M, unicode.So, unicode.Sk) && r >= utf8.RuneSelf &&
		!unicode.In(r, unicode.Latin, unicode.Greek, unicode.Cyrillic, unicode.Han)
}

// sentence gives a message a capital, unless it starts with something else than a word, such as a quoted name.
func sentence(message string) string {
	if message == "" || message[0] < 'a' || message[0] > 'z' {
		return message
	}
	return strings.ToUpper(message[:1]) + message[1:]
}

func size(bytes int64) string {
	if bytes < 0 {
		return "−" + size(-bytes)
	}
	if bytes < 1024 {
		return humanize.IBytes(uint64(bytes))
	}
	return humanize.IBytesN(uint64(bytes), 3) // with two digits, sums would not seem to add up
}

func count(n int, noun string) string {
	return humanize.Comma(int64(n)) + " " + english.PluralWord(n, noun, "")
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.1f%%", 100*float64(max(part, 0))/float64(max(whole, 1)))
}

// amount shows a fraction that may be tiny as a percentage.
func amount(fraction float64) string {
	if fraction >= 0.0995 || fraction == 0 {
		return fmt.Sprintf("%.0f%%", 100*fraction)
	}
	return fmt.Sprintf("%#.2g%%", 100*fraction)
}

func shape(dimensions []int64) string {
	return cmp.Or(strings.ReplaceAll(strings.Trim(fmt.Sprint(dimensions), "[]"), " ", " × "), "scalar")
}

// link returns the address of the page with these keys and values.
func link(pairs ...string) string { return linkFrom(nil, pairs...) }

// linkFrom is link with the rest of query kept. An empty value takes its key out.
func linkFrom(query url.Values, pairs ...string) string {
	changed := url.Values{}
	for key := range query {
		changed.Set(key, query.Get(key))
	}
	for i := 0; i < len(pairs); i += 2 {
		if changed.Set(pairs[i], pairs[i+1]); pairs[i+1] == "" {
			changed.Del(pairs[i])
		}
	}
	return strings.TrimSuffix("./?"+changed.Encode(), "?")
}

var plainWord = regexp.MustCompile(`^[\w/.@:+-]+$`)

// shellWord quotes text for bash and zsh. The result has nothing that visible would change.
func shellWord(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case visible(text) == text && !strings.Contains(text, "'"):
		return "'" + text + "'"
	}
	var word strings.Builder
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' || b == '!' {
			fmt.Fprintf(&word, `\x%02x`, b)
		} else {
			word.WriteByte(b)
		}
	}
	return "$'" + word.String() + "'"
}

// fold takes out of text what people type in several ways or not at all: case, width, accents and what is invisible.
func fold(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	return norm.NFC.String(strings.Map(func(r rune) rune {
		if isAccent := '\u0300' <= r && r <= '\u036f'; isAccent || unicode.In(r, unicode.Cf, unicode.Variation_Selector) {
			return -1
		}
		return r
	}, cases.Fold().String(norm.NFKD.String(text))))
}

// matcher returns a test for having all the words of a search.
func matcher(search string) func(string) bool {
	words := strings.Fields(fold(search))
	return func(text string) bool {
		text = fold(text)
		for _, word := range words {
			if !strings.Contains(text, word) {
				return false
			}
		}
		return true
	}
}

// compareNames orders numbers by their values, so that step-200 comes before step-1000.
func compareNames(a, b string) int {
	for a != "" && b != "" {
		i, j := leadingDigits(a), leadingDigits(b)
		order := cmp.Compare(i, j)
		if i == 0 || j == 0 {
			i, j, order = 1, 1, 0
		}
		if order = cmp.Or(order, strings.Compare(a[:i], b[:j])); order != 0 {
			return order
		}
		a, b = a[i:], b[j:]
	}
	return cmp.Compare(len(a), len(b))
}

func leadingDigits(text string) (n int) {
	for n < len(text) && '0' <= text[n] && text[n] <= '9' {
		n++
	}
	return n
}

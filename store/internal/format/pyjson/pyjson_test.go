package pyjson

import (
	"bytes"
	"encoding/json"
	"testing"
)

const sample = `{"NaN \" Infinity\\":[NaN,-Infinity,Infinity,-1,"NaN"]}`

func TestOnlyBareWordsAreQuoted(t *testing.T) {
	if got := Standard([]byte(sample)); string(got) != `{"NaN \" Infinity\\":["NaN","-Infinity","Infinity",-1,"NaN"]}` {
		t.Errorf("%s", got)
	}
	for _, text := range []string{"[nan]", "[-NaN]", "[NaNa]", "[Infini]", "[NaN"} {
		if Valid([]byte(text)) {
			t.Errorf("%s passes", text)
		}
	}
}

func TestIndentKeepsTheWordsBare(t *testing.T) {
	got, err := Indent([]byte(`[NaN,"NaN",-Infinity]`), " ")
	if string(got) != "[\n NaN,\n \"NaN\",\n -Infinity\n]" {
		t.Errorf("%s, %v", got, err)
	}
}

func FuzzStandard(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, text []byte) {
		if got := Standard(text); json.Valid(text) && !bytes.Equal(got, text) {
			t.Errorf("JSON became %s", got)
		}
	})
}

package codec

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"testing"
)

// Stores hold encodings like these for good. Add to them; never change one.
var goldens = []struct{ name, base, sha256 string }{
	{"empty", "", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
	{"noise", "", "e04021518f1e4c0733401618a46b0ca9db8ffa97856a8823cc4ae96342cc19a1"},
	{"three-frames", "", "1b10bad4d199ec512bff7855ce219f54de1cf03a87a6dad9b426e743ccfbf1cd"},
	{"bf16-nibbles", "", "56b33bd48141de03a056aa0ac2bb5d82ac469e6f4fbd6e9bbc7462a04b0f2b05"},
	{"bf16", "", "b3e10b8f274081662e5225e5e3e1871e9c7c3bb3d858bf96d96ee99d42f6e2b9"},
	{"bf16-difference", "bf16", "9afa09233abab652a0a5783cb76e857644eb5c1181fab73bf6eacccf2a5fe2ad"},
	{"bf16-classes", "bf16", "eebdbce79b85321b72cafd71b0c25f3d2ddc91498c6500fae92117a47aa472bd"},
	{"bf16-xor", "bf16", "e9e216605c743d44c2354cc25d2d66b27a88de0a35dcfddfcab093c640c67f71"},
	{"f16", "", "f6fde6d093987b8d86d0af897e80bfdc4a4294f2b83b1f66a7436a24b84e1569"},
	{"f16-difference", "f16", "8cae3b985441d64cd253486fac93173c964a27b38f87259ee7ee04a01554b69f"},
	{"f32", "", "045fb357f0d10fa1b5fa45ef8ab96593f08ab3dbc0c498fe191834ab19989af4"},
	{"f32-difference", "f32", "4fc5b8db226a15be2e554bd41f58fdb4f398dd9f6be73b864388f5fab8540b74"},
	{"f32-shifted-difference", "f32", "1ff8fbe41934e57d95b12d97e6f9511a0b3873fbd79c3d7c38d862116d475cc7"},
	{"f64", "", "dba8264e5ba7c7ce0732b57aa1f4c9977f5cda1254b9ddd0f4dd55137081049a"},
	{"f64-difference", "f64", "4017c74d8bb1c1a1edad2888efcc163075bba30b19160ef1e5e2768a0b2cbd2a"},
	{"e4m3", "", "cc8cb618cc8483cdf95b6bf0fcbd896aefc7a5b4e07948d18e353bb18843ce93"},
	{"e4m3-difference", "e4m3", "17b0d763c226cf94a723aabe76b2b6108bdf39d2176d910aecdc7fbb6cad728f"},
}

type golden struct {
	name               string
	encoded, raw, base []byte
}

// decodeGoldens fails unless every golden encoding gives its recorded bytes.
func decodeGoldens(t testing.TB) (all []golden) {
	raws := map[string][]byte{}
	for _, g := range goldens {
		encoded, err := os.ReadFile("testdata/" + g.name + ".bin")
		if err != nil {
			t.Fatal(err)
		}
		raw, err := Decode(nil, testID, encoded, Base{Source: raws[g.base]})
		if sum := fmt.Sprintf("%x", sha256.Sum256(raw)); err != nil || sum != g.sha256 {
			t.Fatalf("%s: SHA-256 %s, want %s, error %v", g.name, sum, g.sha256, err)
		}
		raws[g.name] = raw
		all = append(all, golden{g.name, encoded, raw, raws[g.base]})
	}
	return all
}

func TestGoldensDecodeAndCoverEveryMethod(t *testing.T) {
	layouts, predictors := map[byte]bool{}, map[byte]bool{}
	for _, g := range decodeGoldens(t) {
		if len(g.raw) > 0 {
			method := g.encoded[TableBound(len(g.raw))+4]
			layouts[method&15], predictors[method>>4] = true, true
		}
	}
	for i := range derivedGoldens {
		encoded, _ := derivedGolden(t, i)
		method := encoded[TableBound(1)+4]
		layouts[method&15], predictors[method>>4] = true, true
	}
	if len(layouts) != int(layoutCount) || len(predictors) != int(predictorCount) {
		t.Errorf("the goldens hold only layouts %v and predictors %v", layouts, predictors)
	}
}

// These frames are written out from docs/codec.md, not by the encoder.
func TestFramesAsDocumented(t *testing.T) {
	unhex := func(s string) []byte {
		b, err := hex.DecodeString(string(bytes.ReplaceAll([]byte(s), []byte(" "), nil)))
		if err != nil {
			t.Fatal(err)
		}
		return b
	}
	for name, c := range map[string]struct{ frame, base, raw []byte }{
		"rotated planes and a tail": {unhex("05 00 0081 01 7f 99"), nil, unhex("803f c0bf 99")},
		"xor":                       {unhex("11 00 0f01"), unhex("ff10"), unhex("f011")},
		"difference across zero":    {unhex("22 00 00 0502 01 00"), unhex("0100 803f"), unhex("0180 813f")},
		"shifted difference":        {unhex("22 04 00 01 01 00"), unhex("8f3f"), unhex("703f")},
		"sparse": {unhex("01 04 07 00 02000080 00 aabb"), nil,
			slices.Concat(unhex("07aa"), bytes.Repeat([]byte{7}, 29), unhex("bb"))},
		"nibbles": {unhex("01 03 70 01 f2 01 cc"), nil, bytes.Repeat(unhex("72cc"), 16)},
	} {
		encoded := le.AppendUint32(le.AppendUint32(nil, uint32(len(c.raw))), uint32(16+len(c.frame)))
		encoded = le.AppendUint32(encoded, crc32.Checksum(encoded, castagnoli))
		encoded = le.AppendUint32(encoded, crc32.Checksum(slices.Concat(testID[:], unhex("00000000"), c.raw), castagnoli))
		if got, err := Decode(nil, testID, append(encoded, c.frame...), Base{Source: c.base}); err != nil || !bytes.Equal(got, c.raw) {
			t.Errorf("%s: got %x, want %x, error %v", name, got, c.raw, err)
		}
	}
}

func TestSketchKeysNeverChange(t *testing.T) {
	for hint, want := range map[Hint][]uint64{
		BF16:   {0x30002e302a2, 0x30101e70642, 0x302035e0150, 0x303032204d2},
		F16:    {0x40006a40793, 0x40101e7025d, 0x402035e07a9, 0x403009504d2},
		F32:    {0x500029802b1, 0x50101440404, 0x502016d0527, 0x50304e804ca},
		F64:    {0x60003240182, 0x60104c204e3, 0x60206a500c7, 0x603062206e3},
		F8E4M3: {0x70006a801e9, 0x70105f003b5, 0x702035401e6, 0x70303e20029},
		F8E5M2: {0x80006a80588, 0x80105f003b5, 0x802035401e6, 0x80303e2014e},
	} {
		if got := Sketch(noise(1, 100000), hint); !slices.Equal(got, want) {
			t.Errorf("%s: keys %#x, want %#x", hintNames[hint], got, want)
		}
	}
}

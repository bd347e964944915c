package add_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"tensorfs/store"
	. "tensorfs/store/internal/testutil/modeltest"
	. "tensorfs/store/internal/testutil/storetest"
	"tensorfs/store/remote"
)

func TestHubCache(t *testing.T) {
	const repository = "models--org--name/"
	main, old, twin := strings.Repeat("a", 40), strings.Repeat("b", 40), strings.Repeat("c", 40)
	cache := Files{
		repository + "blobs/1": []byte("main"), repository + "blobs/2": []byte("old"),
		repository + "refs/main": []byte(main), repository + "refs/v1": []byte(old + "\n"),
		".locks/x": nil, "version.txt": nil,
	}.Write(t)
	fetch := func(commit, blob string) {
		dir := Files{}.WriteTo(t, cache+"/"+repository+"snapshots/"+commit)
		Check(t, os.Symlink("../../blobs/"+blob, dir+"/f"))
	}
	fetch(main, "1")
	fetch(old, "2")
	s := OpenStore(t)
	commits := func() (commits []string) {
		if imported := Must(s.AddHubCache(t.Context(), cache, store.AddOptions{})); len(imported.Skipped) > 0 || !store.IsHubCache(cache) {
			t.Fatal(imported.Skipped)
		}
		WantFiles(t, s, "org/name", Text("main"))
		for _, version := range Must(s.Model("org/name")).Versions {
			commits = append(commits, version.Commit)
		}
		return commits
	}
	for range 2 {
		if got := commits(); !slices.Equal(got, []string{old, main}) {
			t.Fatal(got)
		}
	}
	fetch(twin, "2")
	if got := commits(); !slices.Contains(got, twin) || got[len(got)-1] != main {
		t.Fatal(got)
	}

	Files{"datasets--x/f": []byte("rows"), "blobs/ab/stray": []byte("lost"), repository + "blobs/3.incomplete": nil, "models--cut/snapshots/" + main + "/m.safetensors": nil}.WriteTo(t, cache)
	skipped := strings.Join(Must(s.AddHubCache(t.Context(), cache, store.AddOptions{})).Skipped, "\n")
	for _, want := range []string{"datasets--x is not a model", "stray belongs to no revision", "3.incomplete is an unfinished", "m.safetensors is truncated"} {
		if !strings.Contains(skipped, want) {
			t.Errorf("no %q in %s", want, skipped)
		}
	}
}

func TestAPartialCacheAddsToItsCommit(t *testing.T) {
	s, dir := OpenStore(t), "models--m/snapshots/"+strings.Repeat("a", 40)+"/"
	weights := Safetensors(Weights("w", 1, 10))
	for _, cache := range []Files{{dir + "sub/model.safetensors": weights}, {dir + "tokenizer.json": nil}, {dir + "tokenizer.json": nil}} {
		Must(s.AddHubCache(t.Context(), cache.Write(t), store.AddOptions{}))
	}
	WantFiles(t, s, "m", Files{"sub/model.safetensors": weights, "tokenizer.json": nil})
	if versions := Must(s.Model("m")).Versions; len(versions) != 2 || versions[1].Tensors != 1 || versions[1].Size != int64(len(weights)) {
		t.Errorf("%+v", versions)
	}
}

func TestRefsOutliveCachesThatLackThem(t *testing.T) {
	s := OpenStore(t)
	for _, step := range []struct{ commit, file, refs, want string }{
		{"a", "f", "main v1 dev", "a[dev main v1]"},
		{"a", "f", "v2", "a[dev main v1 v2]"},
		{"b", "f", "dev", "a[main v1 v2] b[dev] a[main v1 v2]"},
		{"a", "g", "", "a[main v1 v2] b[dev] a[main v1 v2] a[main v1 v2]"},
		{"b", "f", "main v1", "a[v2] b[dev] a[v2] a[v2] b[dev main v1]"},
	} {
		commit := strings.Repeat(step.commit, 40)
		cache := Files{"models--m/snapshots/" + commit + "/" + step.file: []byte(commit)}
		for ref := range strings.FieldsSeq(step.refs) {
			cache["models--m/refs/"+ref] = []byte(commit)
		}
		Must(s.AddHubCache(t.Context(), cache.Write(t), store.AddOptions{}))
		var got []string
		for _, version := range Must(s.Model("m")).Versions {
			got = append(got, fmt.Sprintf("%.1s%v", version.Commit, version.Refs))
		}
		if strings.Join(got, " ") != step.want {
			t.Fatalf("%+v: got %v", step, got)
		}
		if step.file == "g" {
			WantFiles(t, s, "m", Files{"f": []byte(commit), "g": []byte(commit)})
		}
	}
}

func TestAPulledCommitThatMainHasLeftStaysBehind(t *testing.T) {
	here, there, bucket := OpenStore(t), OpenStore(t), Must(remote.Open(t.Context(), "file://"+t.TempDir()))
	cache := func(digit, ref string) string {
		commit := strings.Repeat(digit, 40)
		return Files{"models--m/snapshots/" + commit + "/f": []byte(digit), "models--m/refs/" + ref: []byte(commit)}.Write(t)
	}
	for _, digit := range []string{"a", "b"} {
		Must(there.AddHubCache(t.Context(), cache(digit, "main"), store.AddOptions{}))
		Must(there.Push(t.Context(), bucket, store.TransferOptions{}))
		Must(here.Pull(t.Context(), bucket, store.TransferOptions{}))
	}
	Must(here.AddHubCache(t.Context(), cache("a", "v1"), store.AddOptions{}))
	WantFiles(t, here, "m", Text("b"))
}

func TestTokensAreSkippedFromAnyRoot(t *testing.T) {
	s, home := OpenStore(t), Files{".cache/huggingface/token": []byte("secret")}.Write(t)
	for _, root := range []string{"", "/.cache", "/.cache/huggingface"} {
		if added := Must(s.Add(t.Context(), home+root, store.AddOptions{Name: "m"})); added.Files > 0 || len(added.Notices) != 1 {
			t.Errorf("%s: %+v", root, added)
		}
	}
}

package serve

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path/filepath"
	"testing"

	"tensorfs/integration/internal/harness"
)

func TestInfoHasTheKeysOfOldClients(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "m", harness.Files{"f": nil})
	start(s).get("/api/models/m").says(`"id":"m"`, `"private":false`, `"downloads":0`, `"likes":0`, `"tags":[]`)
}

func TestInfoNamesTheTask(t *testing.T) {
	const llama = `{"model_type": "llama", "architectures": ["LlamaForCausalLM"]}`
	s := harness.NewStore(t)
	srv := start(s)
	for _, c := range []struct{ card, config, want string }{
		{"---\npipeline_tag: fill-mask\n---\n", llama, "{fill-mask transformers}"},
		{"\ufeff\r\n--- \r\npipeline_tag:  'fill-mask' # why\r\n\"library_name\": \"timm\"\r\n---", "", "{fill-mask timm}"},
		{"---\nmodel-index:\n  pipeline_tag: nested\n---\npipeline_tag: prose\n", llama, "{text-generation transformers}"},
		{"---\rpipeline_tag: fill-mask\r---\r", "", "{fill-mask }"},
		{"---\npipeline_tag: null\n---\n", llama, "{text-generation transformers}"},
		{"# Title\n---\npipeline_tag: prose\n---\n", `{"model_type": "t5"}`, "{ transformers}"},
		{"---\npipeline_tag: unclosed\n", "not JSON", "{ }"},
	} {
		add(s, "m", harness.Files{"README.md": []byte(c.card), "config.json": []byte(c.config)})
		var info struct {
			Task    string `json:"pipeline_tag"`
			Library string `json:"library_name"`
		}
		srv.get("/api/models/m").decode(&info)
		if got := fmt.Sprint(info); got != c.want {
			t.Errorf("%q and %q give %s, want %s", c.card, c.config, got, c.want)
		}
	}
}

func TestRefsNameTheCommitsThatAreServed(t *testing.T) {
	s := harness.NewStore(t)
	importCache(s, harness.Files{"f": []byte("no tensors")})
	add(s, "org/m", model(1, 100))
	srv := start(s)
	for prefix, names := range map[string]string{"": "[main refs/pr/1]", "/views/tvm": "[main]"} {
		var refs struct {
			Branches []struct{ Name, TargetCommit string }
		}
		srv.get(prefix + "/api/models/org/m/refs").decode(&refs)
		var got []string
		for _, branch := range refs.Branches {
			got = append(got, branch.Name)
			srv.get(prefix+"/api/models/org/m/revision/"+url.PathEscape(branch.Name)).is(200, "X-Repo-Commit: "+branch.TargetCommit)
		}
		if fmt.Sprint(got) != names {
			t.Errorf("%q has the branches %v, want %s", prefix, got, names)
		}
	}
	srv.get("/api/models/absent/refs").missing("RepoNotFound")
}

// checksums returns the SHA-256 that a listing gives each file.
func (r reply) checksums() map[string]string {
	var entries []struct {
		Type, Path string
		LFS        struct{ OID string }
	}
	r.decode(&entries)
	sums := map[string]string{}
	for _, entry := range entries {
		if entry.Type == "file" {
			sums[entry.Path] = entry.LFS.OID
		}
	}
	return sums
}

func TestListingsHaveEachFilesSHA256(t *testing.T) {
	s := harness.NewStore(t)
	srv := start(s)
	for seed := range uint64(2) {
		files := model(seed, 3<<20)
		files["dir/empty"] = nil
		add(s, "m", files)
		for _, prefix := range []string{"", "/views/tvm"} {
			sums := srv.get(prefix + "/api/models/m/tree/main?recursive=true").checksums()
			if len(sums) < len(files) {
				t.Errorf("%q lists only %v", prefix, sums)
			}
			for path, sum := range sums {
				if want := fmt.Sprintf("%x", sha256.Sum256(srv.get(prefix+"/m/resolve/main/"+path).is(200).body)); sum != want {
					t.Errorf("%s/%s has the SHA-256 %q, want %s", prefix, path, sum, want)
				}
			}
		}
	}
}

func TestADamagedFileDoesNotSpoilTheListing(t *testing.T) {
	s := harness.NewStore(t)
	add(s, "m", model(1, 3<<20))
	s.DropParity()
	flipMiddleOfLargestFile(t, filepath.Join(s.Dir, "packs"))
	srv := start(s)
	for _, client := range []string{"llama-cpp/b9222", "transformers/5.0; hf_hub/1.0"} {
		srv.get("/api/models/m/tree/main", "User-Agent: "+client).lists("config.json", "model.safetensors")
	}
	srv.get("/metrics").says("tensorfs_http_read_failures_total 0\n") // nothing was read for them

	if sums := srv.get("/api/models/m/tree/main").checksums(); sums["config.json"] == "" || sums["model.safetensors"] != "" {
		t.Errorf("only the sound file should have a checksum: %v", sums)
	}
	srv.get("/metrics").says("tensorfs_http_read_failures_total 1\n")
}

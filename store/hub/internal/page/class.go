package page

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"tensorfs/store"
	"tensorfs/store/internal/format/pyjson"
	"tensorfs/store/internal/format/sets"
)

const largestConfig = 4 << 20

var (
	className = regexp.MustCompile(`^[A-Z]\w*$`)
	// weightFiles are those that from_pretrained looks for.
	weightFiles = []string{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}
)

type config struct {
	ModelType     string   `json:"model_type"`
	Architectures []string `json:"architectures"`
	// AutoMap leads from transformers' own classes to those in the model's code, as "module.Class".
	AutoMap map[string]any `json:"auto_map"`
}

// transformersClass returns the class that loads all of a model, or why none does. It returns neither for a model of another library.
// files are those that a client can get.
func transformersClass(tree *store.Tree, files []string) (class, obstacle string) {
	c, err := readConfig(tree)
	if err != nil || c.ModelType == "" {
		return "", ""
	}
	if !slices.ContainsFunc(weightFiles, func(path string) bool { return slices.Contains(files, path) }) {
		return "", "It needs model.safetensors or pytorch_model.bin, whole or in shards, and this version has neither."
	}
	if !sets.WeightDirs(files)["."] {
		return "", "It needs every shard of the weights, and this version lacks some."
	}
	if class = "AutoModel"; len(c.Architectures) > 0 {
		class = c.Architectures[0]
	}
	for auto, own := range c.AutoMap {
		if auto == class || strings.HasSuffix(fmt.Sprint(own), "."+class) {
			return "", fmt.Sprintf("config.json takes %s from the model’s own code. Read that code before you load it with trust_remote_code=True.", class)
		}
	}
	if !className.MatchString(class) {
		return "", "What config.json has under “architectures” is not the name of a class."
	}
	return class, ""
}

func readConfig(tree *store.Tree) (c config, _ error) {
	file, err := tree.Open("config.json")
	if err != nil {
		return c, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.NewSectionReader(file, 0, min(file.Size(), largestConfig)))
	if err == nil {
		err = pyjson.Unmarshal(text, &c)
	}
	return c, err
}

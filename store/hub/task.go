package hub

import (
	"context"
	"regexp"
	"strings"

	"tensorfs/store/internal/format/pyjson"
)

// maxDescription leaves room for a model card with pages of benchmark results.
const maxDescription = 4 << 20

// description returns the start of a file that describes the model, or nothing.
// A file that cannot be read is reported when it is downloaded, and must not hold up the others.
func (at revision) description(ctx context.Context, path string) []byte {
	text, err := at.readStart(ctx, path, maxDescription)
	if err != nil {
		return nil
	}
	return text
}

// wordSetting is a line of YAML that gives a key at the top level one word.
var wordSetting = regexp.MustCompile(`^["']?(\w+)["']?[ \t]*:[ \t]+["']?([\w.-]+)["']?([ \t]+#.*)?$`)

// frontMatter returns the one-word settings between the two lines of dashes that begin a model card.
func frontMatter(card []byte) map[string]string {
	text := strings.ReplaceAll(string(card), "\r", "\n") // empty lines do no harm
	first, rest, _ := strings.Cut(strings.TrimLeft(text, "\ufeff \t\n"), "\n")
	if strings.TrimSpace(first) != "---" {
		return nil
	}
	settings := map[string]string{}
	for line := range strings.Lines(rest) {
		line = strings.TrimRight(line, " \t\n")
		if line == "---" {
			return settings
		}
		if match := wordSetting.FindStringSubmatch(line); match != nil && match[2] != "null" {
			settings[match[1]] = match[2]
		}
	}
	return nil
}

// tasks maps the ending of a transformers class to its pipeline. No ending ends another.
var tasks = map[string]string{
	"ForCausalLM":                     "text-generation",
	"LMHeadModel":                     "text-generation",
	"ForMaskedLM":                     "fill-mask",
	"ForSequenceClassification":       "text-classification",
	"ForTokenClassification":          "token-classification",
	"ForQuestionAnswering":            "question-answering",
	"ForImageClassification":          "image-classification",
	"ForObjectDetection":              "object-detection",
	"ForSemanticSegmentation":         "image-segmentation",
	"ForDepthEstimation":              "depth-estimation",
	"ForAudioClassification":          "audio-classification",
	"ForCTC":                          "automatic-speech-recognition",
	"WhisperForConditionalGeneration": "automatic-speech-recognition",
}

// inferUse goes by config.json, for the many models whose card is silent or absent.
func inferUse(configJSON []byte) (task, library string) {
	var config struct {
		Architectures []string `json:"architectures"`
		ModelType     string   `json:"model_type"`
	}
	if pyjson.Unmarshal(configJSON, &config) != nil || config.ModelType == "" {
		return "", ""
	}
	for _, class := range config.Architectures {
		for ending, task := range tasks {
			if strings.HasSuffix(class, ending) {
				return task, "transformers"
			}
		}
	}
	return "", "transformers"
}

package sets

import (
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"tensorfs/store/internal/format"
)

// A scheme is a way to number files. Its pattern has the group "number", and may have "total".
type scheme struct {
	pattern *regexp.Regexp
	// first is the lowest number, though a set that has a part 0 starts there.
	first int
}

var schemes = []scheme{
	// Hugging Face, llama.cpp and Keras. Without zeros before it, "3-of-10" may count epochs or folds.
	{regexp.MustCompile(`(?:^|[-_.])(?P<number>0\d{1,5})[-_]of[-_](?P<total>\d{1,6})(?:\.[^.]+)?\.(?:safetensors|bin|pt|pth|ckpt|gguf|npz|h5|msgpack)$`), 1},
	{regexp.MustCompile(`^(?:\w*_)?model-(?P<number>\d{1,6})-of-(?P<total>\d{1,6})\.(?:safetensors|bin)$`), 1},
	// TensorFlow.js and TensorFlow.
	{regexp.MustCompile(`^group\d+-shard(?P<number>\d{1,6})of(?P<total>\d{1,6})(?:\.bin)?$`), 1},
	{regexp.MustCompile(`\.data-(?P<number>\d{5})-of-(?P<total>\d{5})$`), 0},
	// One file that was cut to fit an upload limit.
	{regexp.MustCompile(`\.part(?P<number>\d{1,6})of(?P<total>\d{1,6})$`), 1},
	// One file a rank: FSDP, Llama's own checkpoints, Megatron, DeepSpeed, TensorRT-LLM and vLLM.
	{regexp.MustCompile(`_world_size_(?P<total>\d{1,6})_rank_(?P<number>\d{1,6})\.pt$`), 0},
	{regexp.MustCompile(`^consolidated\.(?P<number>\d\d)\.(?:pth|pt|safetensors)$`), 0},
	{regexp.MustCompile(`^(?:bf16_)?(?:mp|zero_pp)_rank_(?P<number>\d{1,6})_\w+_states\.pt$`), 0},
	{regexp.MustCompile(`^rank(?P<number>\d{1,6})\.engine$`), 0},
	{regexp.MustCompile(`^model-rank-(?P<number>\d{1,6})-part-\d+\.safetensors$`), 0},
}

// series is what the names of one set have in common.
type series struct {
	before, after string
	first, total  int
}

// numberOf splits a path into its number and the rest.
func numberOf(file string) (in series, digits string, ok bool) {
	dir, base := path.Split(file)
	if isHidden(base) || !strings.ContainsAny(base, "0123456789") {
		return in, "", false
	}
	for _, s := range schemes {
		match := s.pattern.FindStringSubmatchIndex(base)
		if match == nil {
			continue
		}
		number := match[2*s.pattern.SubexpIndex("number"):]
		in = series{before: dir + base[:number[0]], after: base[number[1]:], first: s.first}
		if i := s.pattern.SubexpIndex("total"); i >= 0 {
			in.total, _ = strconv.Atoi(base[match[2*i]:match[2*i+1]]) // the pattern has only digits
		}
		return in, base[number[0]:number[1]], true
	}
	return in, "", false
}

func numberedSets(paths []string, parts map[string]format.Part) []set {
	var order []series
	files, widths := map[series]map[int]string{}, map[series]int{}
	for _, file := range paths {
		in, digits, ok := numberOf(file)
		if !ok {
			continue
		}
		if files[in] == nil {
			order = append(order, in)
			files[in], widths[in] = map[int]string{}, len(digits)
		}
		number, _ := strconv.Atoi(digits)
		files[in][number], widths[in] = file, min(widths[in], len(digits))
	}
	var all []set
	for _, in := range order {
		s := set{files: slices.Sorted(maps.Values(files[in]))}
		if s.damage = in.gap(files[in], widths[in]); s.damage == nil {
			s.damage = oddOneOut(s.files, parts)
		}
		if s.damage != nil {
			s.damage.Mild = true // only the names say that the files belong together
		}
		all = append(all, s)
	}
	return all
}

// gap reports the first number that files lack.
func (in series) gap(files map[int]string, width int) *format.Damage {
	numbers := slices.Sorted(maps.Keys(files))
	first := min(in.first, numbers[0])
	last := max(first+in.total-1, numbers[len(numbers)-1])
	missing := last - first + 1 - len(numbers)
	if missing == 0 {
		return nil
	}
	absent := first
	for files[absent] != "" {
		absent++
	}
	name := fmt.Sprintf("%s%0*d%s", in.before, width, absent, in.after)
	damage := format.Lacking(name, files[numbers[0]]+" is another part of its set")
	damage.Cause += andMore(missing - 1)
	return damage
}

var tvmShard = regexp.MustCompile(`^params_shard_\d+\.bin$`)

// orphanedSets finds the files that mean nothing without a manifest, and have none.
func orphanedSets(paths []string, parts map[string]format.Part) []set {
	has := func(dir, name string) bool {
		_, found := slices.BinarySearch(paths, dir+name)
		return found
	}
	orphans := map[string][]string{}
	for _, file := range paths {
		switch dir, base := path.Split(file); {
		case path.Ext(base) == ".distcp" && !isHidden(base) && !has(dir, ".metadata"):
			orphans[dir+".metadata"] = append(orphans[dir+".metadata"], file)
		case parts[file].Format == "" && tvmShard.MatchString(base) && !has(dir, "ndarray-cache.json") && !has(dir, "tensor-cache.json"):
			orphans[dir+"tensor-cache.json"] = append(orphans[dir+"tensor-cache.json"], file)
		}
	}
	var all []set
	for _, manifest := range slices.Sorted(maps.Keys(orphans)) {
		damage := format.Lacking(manifest, "it would describe "+orphans[manifest][0])
		damage.Mild = true
		all = append(all, set{files: orphans[manifest], damage: damage})
	}
	return all
}

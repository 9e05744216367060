package workspace

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/turnbridge/turnbridge/schema"
)

// Limits on a job's images, in bytes before encoding.
const (
	MaxImage     = 10 << 20
	MaxAllImages = 20 << 20
)

const maxPromptFile = utf8.UTFMax * (schema.MaxPrompt + 1) // one more for a BOM

var (
	imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}
	urlPattern = regexp.MustCompile(`^\s*[A-Za-z][A-Za-z0-9+.-]+://`)
)

// Prompt reads a job's prompt_file. It refuses a file outside the job's
// directory, in the state directory, or under a hidden path, which is absolute,
// starts with ~, or is relative to the job's directory.
func (p Place) Prompt(file string, hidden ...string) (string, error) {
	const field = "prompt_file"
	if refusal := checkPath(field, file); refusal != nil {
		return "", refusal
	}
	text, err := p.read(file, hidden, maxPromptFile+1)
	if len(text) > maxPromptFile {
		err = fmt.Errorf("is too long; the limit is %d characters", schema.MaxPrompt)
	}
	if err == nil {
		text, err = schema.Text(text)
	}
	if err == nil && len(bytes.TrimSpace(text)) == 0 {
		err = errors.New("is empty")
	}
	if err != nil {
		return "", refuse(field, file, err)
	}
	prompt := string(text)
	if err := schema.CheckPrompt(field, prompt); err != nil {
		return "", schema.Errorf(schema.CodeInvalidJob, "%v", err)
	}
	return prompt, nil
}

// Images turns a job's images into data URLs, each typed by its content. Files
// are confined as in [Place.Prompt].
func (p Place) Images(images []string, hidden ...string) ([]string, error) {
	var urls []string
	total := 0
	for i, image := range images {
		field := fmt.Sprintf("images[%d]", i)
		data, refusal := p.image(field, image, hidden)
		if refusal != nil {
			return nil, refusal
		}
		media := http.DetectContentType(data)
		switch total += len(data); {
		case len(data) > MaxImage:
			return nil, schema.Errorf(schema.CodeInvalidJob, "%s: is larger than the limit of %d MiB", field, MaxImage>>20)
		case total > MaxAllImages:
			return nil, schema.Errorf(schema.CodeInvalidJob, "images: together are larger than the limit of %d MiB", MaxAllImages>>20)
		case !slices.Contains(imageTypes, media):
			return nil, schema.Errorf(schema.CodeInvalidJob, "%s: is not a PNG, JPEG, GIF or WebP image", field)
		}
		urls = append(urls, "data:"+media+";base64,"+base64.StdEncoding.EncodeToString(data))
	}
	return urls, nil
}

func (p Place) image(field, image string, hidden []string) ([]byte, *schema.Error) {
	if scheme, rest, ok := strings.Cut(strings.TrimSpace(image), ":"); ok && strings.EqualFold(scheme, "data") {
		header, encoded, _ := strings.Cut(rest, ",")
		data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(encoded, "=\r\n"))
		if err != nil || !strings.HasSuffix(strings.ToLower(header), ";base64") {
			return nil, schema.Errorf(schema.CodeInvalidJob, "%s: is not a data URL of the form data:image/png;base64,...", field)
		}
		return data, nil
	}
	if urlPattern.MatchString(image) {
		return nil, schema.Errorf(schema.CodeInvalidJob, "%s: URLs are not fetched; give a data URL, or a file inside the job's directory", field)
	}
	if refusal := checkPath(field, image); refusal != nil {
		return nil, refusal
	}
	data, err := p.read(image, hidden, MaxImage+1)
	if err != nil {
		return nil, refuse(field, image, err)
	}
	return data, nil
}

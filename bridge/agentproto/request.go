package agentproto

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/turnbridge/turnbridge/schema"
)

// envelope is a prompt, or the answer to a query.
type envelope struct {
	Prompt      string       `json:"prompt"`
	Attachments []attachment `json:"attachments"`
}

type attachment struct {
	Filename string `json:"filename"`
	Content  string `json:"content"`
}

func parseEnvelope(body []byte) (envelope, error) {
	var e envelope
	text, err := schema.Text(body)
	if err != nil {
		return e, fmt.Errorf("the request %w", err)
	}
	if !bytes.HasPrefix(bytes.TrimLeft(text, " \t\r\n"), []byte("{")) {
		e.Prompt = string(text)
	} else if err := json.Unmarshal(text, &e); err != nil {
		var wrong *json.UnmarshalTypeError
		if errors.As(err, &wrong) {
			return e, fmt.Errorf("%s: cannot be the JSON %.40s given", wrong.Field, wrong.Value)
		}
		return e, fmt.Errorf("the request opens with { but is not valid JSON: %w", err)
	}
	if strings.TrimSpace(e.Prompt) == "" {
		return e, errors.New("prompt: is empty")
	}
	return e, nil
}

// parseJob turns a request into a job. A caller sets nothing but the prompt and
// its images: permissions are the worker's defaults.
func parseJob(body []byte) (schema.Job, error) {
	e, err := parseEnvelope(body)
	if err != nil {
		return schema.Job{}, err
	}
	job := schema.Job{Prompt: e.Prompt}
	for i, a := range e.Attachments {
		image, err := a.dataURL()
		if err != nil {
			return job, fmt.Errorf("attachments[%d] (%.80q): %w", i, a.Filename, err)
		}
		job.Images = append(job.Images, image)
	}
	return job, job.Normalize()
}

var imageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

func (a attachment) dataURL() (string, error) {
	if a.Filename == "" || a.Filename == "." || a.Filename == ".." || strings.ContainsAny(a.Filename, "/\\\x00") {
		return "", errors.New("the filename must be a plain name, with no directory")
	}
	// The decoder would skip line breaks, which the protocol forbids.
	content, err := base64.StdEncoding.DecodeString(a.Content)
	if err != nil || strings.ContainsAny(a.Content, "\r\n") {
		return "", errors.New("the content is not standard padded base64")
	}
	media := http.DetectContentType(content)
	if !slices.Contains(imageTypes, media) {
		return "", errors.New("is not a PNG, JPEG, GIF or WebP image; put text in the prompt")
	}
	return "data:" + media + ";base64," + a.Content, nil
}

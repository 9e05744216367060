//go:build unix

package main

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"testing"

	"github.com/turnbridge/turnbridge/test/model"
)

func TestAnImageReachesTheModel(t *testing.T) {
	w := newWorld(t)
	var picture bytes.Buffer
	w.must(png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))))
	w.model.Handle(func(req *model.Request, r *model.Reply) {
		r.Say(fmt.Sprint(bytes.Count(req.Body, []byte("data:image/png;base64,")), " image"))
	})
	w.run(0, "run", "--image", w.write("outside the project.png", picture.String()), "what is this?").prints("1 image\n")
}

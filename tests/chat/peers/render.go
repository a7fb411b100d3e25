// Renders templates with Go's own text/template, set up as Ollama sets it up.
// Reads {"Data": ..., "Templates": [...]} and writes a list with each one's text, or null where it failed.
package main

import (
	"encoding/json"
	"log"
	"os"
	"strings"
	"text/template"
)

var funcs = template.FuncMap{
	"json": func(value any) string {
		text, _ := json.Marshal(value)
		return string(text)
	},
}

func render(source string, data any) *string {
	parsed, err := template.New("").Option("missingkey=zero").Funcs(funcs).Parse(source)
	var output strings.Builder
	if err != nil || parsed.Execute(&output, data) != nil {
		return nil
	}
	text := output.String()
	return &text
}

func main() {
	var job struct {
		Data      any
		Templates []string
	}
	if err := json.NewDecoder(os.Stdin).Decode(&job); err != nil {
		log.Fatal(err)
	}
	results := make([]*string, len(job.Templates))
	for i, source := range job.Templates {
		results[i] = render(source, job.Data)
	}
	if err := json.NewEncoder(os.Stdout).Encode(results); err != nil {
		log.Fatal(err)
	}
}

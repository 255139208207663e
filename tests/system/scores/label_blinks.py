"""Prints MediaPipe's mean eyeBlink for each frame of each video, as JSON. A frame with no face gets 0.

    python label_blinks.py MODEL VIDEO...

It runs in MediaPipe's own environment, so it imports nothing from emosense.
"""

import json
import sys

import cv2
import mediapipe


def label_video(model_path, video_path):
    vision, capture, values = mediapipe.tasks.vision, cv2.VideoCapture(video_path), []
    options = vision.FaceLandmarkerOptions(
        mediapipe.tasks.BaseOptions(model_asset_path=model_path),
        running_mode=vision.RunningMode.VIDEO,
        output_face_blendshapes=True,
    )
    with vision.FaceLandmarker.create_from_options(options) as landmarker:
        while (frame := capture.read()[1]) is not None:
            image = mediapipe.Image(mediapipe.ImageFormat.SRGB, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
            timestamp_ms = int(len(values) * 1000 / capture.get(cv2.CAP_PROP_FPS))
            shapes = [
                shape
                for face in landmarker.detect_for_video(image, timestamp_ms).face_blendshapes
                for shape in face
            ]
            values.append(
                sum(shape.score for shape in shapes if shape.category_name.startswith("eyeBlink")) / 2
            )
    return values


if __name__ == "__main__":
    print(json.dumps([label_video(sys.argv[1], path) for path in sys.argv[2:]]))
